#include "pt2/reasoning.hpp"

#include <format>
#include <random>

#include <gtest/gtest.h>

#include <kiln/support/error.hpp>

namespace kiln::pt2 {
namespace {

using Sizes = std::map<std::string, std::int64_t>;

Ranges from_two() { return {{"a", {.least = 2}}, {"b", {.least = 2}}, {"n", {.least = 2}}, {"k", {}}}; }

std::string left_of(const std::string& condition) {
  const auto left = left_to_check(parse_formula(condition), from_two());
  return left ? left->text() : "";
}

/// As Python computes it. Nothing after a division by zero.
std::optional<std::int64_t> value_at(const Formula& formula, const Sizes& sizes) {
  if (formula.kind == Formula::Kind::Integer) return formula.integer;
  if (formula.kind == Formula::Kind::Variable) return sizes.at(formula.name);
  const auto first = value_at(formula.operands.at(0), sizes);
  const auto second = value_at(formula.operands.at(1), sizes);
  if (!first || !second) return std::nullopt;
  const auto x = *first;
  const auto y = *second;
  if (formula.is("floordiv") || formula.is("mod")) {
    if (y == 0) return std::nullopt;
    const auto remainder = ((x % y) + y) % y;
    return formula.is("mod") ? remainder : (x - remainder) / y;
  }
  const Sizes results{{"add", x + y}, {"sub", x - y}, {"mul", x * y}, {"max", std::max(x, y)}, {"min", std::min(x, y)},
                      {"eq", x == y}, {"ne", x != y}, {"lt", x < y},  {"le", x <= y},          {"gt", x > y},
                      {"ge", x >= y}, {"and", x & y}, {"or", x | y}};
  return results.at(formula.name);
}

class RandomFormulas {
 public:
  Formula condition() {
    if (below(8) == 0) return Formula::call(one_of({"and", "or"}), {comparison(), comparison()});
    return comparison();
  }

  Formula comparison() {
    const auto how = one_of({"eq", "ne", "ne", "lt", "le", "gt", "ge"});
    const auto part = size(1);
    const auto multiple = Formula::call("mul", {size(1), part});
    switch (below(6)) {
      case 0: return Formula::call(how, {multiple, part});
      case 1: return Formula::call(how, {part, multiple});
      case 2: return Formula::call(how, {Formula::call("mod", {part, multiple}), Formula::of(0)});
      default: return Formula::call(how, {size(3), size(below(2))});
    }
  }

  /// Each variable has a lower end, an upper one, both or none.
  Ranges ranges() {
    Ranges all;
    for (const auto* name : {"a", "b"}) {
      const auto least = below(2) == 0 ? 2.0 : below(8) - 4.0;
      all[name] = {below(8) == 0 ? -HUGE_VAL : least, below(3) == 0 ? least + below(6) : HUGE_VAL};
    }
    return all;
  }

 private:
  int below(int count) { return static_cast<int>(random_() % count); }
  std::string one_of(const std::vector<std::string>& names) { return names[random_() % names.size()]; }

  Formula size(int depth) {
    if (depth > 0 && below(4) > 0)
      return Formula::call(one_of({"add", "sub", "mul", "floordiv", "mod", "max", "min"}),
                           {size(depth - 1), size(depth - 1)});
    return below(2) == 0 ? Formula::of(below(9) - 3) : Formula::variable(one_of({"a", "b"}));
  }

  std::mt19937 random_{0};  // NOLINT(bugprone-random-generator-seed): a failure must repeat
};

std::vector<Sizes> points_in(const Ranges& ranges) {
  const auto values = [&](const char* name) {
    std::vector<std::int64_t> within;
    for (const int value : {-9, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 7, 8, 31}) {
      if (value >= ranges.at(name).least && value <= ranges.at(name).most) within.push_back(value);
    }
    return within;
  };
  std::vector<Sizes> points;
  for (const auto a : values("a")) {
    for (const auto b : values("b")) points.push_back({{"a", a}, {"b", b}});
  }
  return points;
}

TEST(Reasoning, DropsWhatFollowsFromSizesOfAtLeastTwo) {
  for (const auto* condition :
       {"n != 1", "1 != n", "2 <= n", "a + b >= 4", "b*n != n", "n % (b*n) != 0", "n // 2 >= 1", "max(1, n) > 1",
        "(b*n) // n != 1", "(b*n + n - 1) // n >= 2", "b*((n - 1) // 32 + 1) >= 2", "b*(n // 10 - 1) != 1",
        "a*b*n != n", "n != 1 or k == 3", "min(a, b) != 1", "n ** 2 > n", "b*math.ceil(n / 2) != 1"})
    EXPECT_EQ(left_of(condition), "") << condition;
}

TEST(Reasoning, KeepsWhatDoesNot) {
  for (const auto* condition :
       {"(n + 7) // 8 != 1", "a // b >= 2", "a - b != 1", "n % 2 != 1", "a + b >= 5", "k != 1", "k >= 2", "b * n != a",
        "n // 2 != 1", "ceil(n / 2) != 1", "n / 4 >= 2", "unknown != 1"})
    EXPECT_EQ(left_of(condition), condition);
}

TEST(Reasoning, KeepsOnlyThePartThatDoesNotFollow) {
  EXPECT_EQ(left_of("b*(n // 2 - 1) != n // 2 - 1"), "n // 2 - 1 != 0");
  EXPECT_EQ(left_of("(n // 4) % (b*(n // 4)) != 0"), "n // 4 != 0");
  EXPECT_EQ(left_of("not (1 + b*(n // 2 - 1) == n // 2)"), "n // 2 != 1");
  EXPECT_EQ(left_of("n != 1 and n % 8 == 0"), "n % 8 == 0");
}

TEST(Reasoning, WhatIsLeftHoldsJustWhereTheConditionDoes) {
  RandomFormulas random;
  int proven = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const auto condition = random.condition();
    const auto ranges = random.ranges();
    const auto left = left_to_check(condition, ranges);
    proven += left ? 0 : 1;
    if (left && left->text() == condition.text()) continue;
    for (const auto& point : points_in(ranges)) {
      const auto holds = value_at(condition, point);
      ASSERT_TRUE(!holds || holds == (left ? value_at(*left, point) : 1))
          << std::format("{} at {}, {}", condition.text(), point.at("a"), point.at("b"));
    }
  }
  EXPECT_GT(proven, 400);
}

TEST(Reasoning, WhatFollowsFromAComparisonHoldsWhereverThatDoes) {
  RandomFormulas random;
  int proven = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const auto goal = random.comparison();
    const auto known = random.comparison();
    const auto ranges = random.ranges();
    if (!follows_from(goal, known, ranges)) continue;
    ++proven;
    for (const auto& point : points_in(ranges))
      ASSERT_FALSE(value_at(known, point) == 1 && value_at(goal, point) == 0) << goal.text() << " by " << known.text();
  }
  EXPECT_GT(proven, 100);
}

TEST(Reasoning, LeavesWhatWouldOverflow) {
  const std::string condition = "n * 4611686018427387904 * 4 != 0";
  EXPECT_EQ(left_of(condition), condition);
}

TEST(Formula, ReadsBackWhatItPrints) {
  RandomFormulas random;
  for (int trial = 0; trial < 500; ++trial) {
    const auto formula = random.condition();
    const auto again = parse_formula(formula.text());
    ASSERT_EQ(again.text(), formula.text());
    ASSERT_EQ(value_at(again, {{"a", 7}, {"b", -3}}), value_at(formula, {{"a", 7}, {"b", -3}})) << formula.text();
  }
}

TEST(Formula, ReadsGuardsAndSizes) {
  EXPECT_EQ(parse_formula(R"(max(1, 2, L['x']["it's"][0].y.size()[1]) > (-1))").text(),
            "max(max(1, 2), L.x.it's.0.y.size.1) > -1");
  EXPECT_EQ(parse_size("Add(Symbol('s0', positive=True), Mul(Integer(-2), Symbol('s1')), Integer(1))").value().text(),
            "s0 + -2 * s1 + 1");
  EXPECT_FALSE(parse_size("TruncToInt(Symbol('s0'))"));
}

TEST(Formula, RefusesOtherText) {
  std::string long_sum = "1";
  for (int i = 0; i < 1000; ++i) long_sum += "+1";
  for (const auto& text :
       {std::string(), std::string("n >"), std::string("n 2"), std::string("[n]"), long_sum, std::string(100'000, '(')})
    EXPECT_THROW(parse_formula(text), Error) << text.substr(0, 20);
  for (const auto* text : {"n[]", "n[0, 1]"}) EXPECT_THROW(parse_formula(text), Error) << text;
}

}  // namespace
}  // namespace kiln::pt2
