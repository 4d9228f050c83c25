// Proves conditions on sizes. Each side becomes a polynomial, in which a part such as `n // 8` is one more integer with
// a range of its own.
#include "pt2/reasoning.hpp"

#include <algorithm>
#include <vector>

#include "pt2/polynomial.hpp"

namespace kiln::pt2 {
namespace {

using Remainder = std::optional<Formula>;

/// An end past the integers that a double holds exactly is taken to be open.
Range rounded_outwards(Range range) {
  constexpr double exact = 0x1p52;
  return {std::abs(range.least) < exact ? range.least : -HUGE_VAL,
          std::abs(range.most) < exact ? range.most : HUGE_VAL};
}

std::optional<Formula> opposite_of(const Formula& comparison) {
  for (const auto& [one, other] : {std::pair{"eq", "ne"}, {"lt", "ge"}, {"gt", "le"}}) {
    if (comparison.is(one)) return Formula::call(other, comparison.operands);
    if (comparison.is(other)) return Formula::call(one, comparison.operands);
  }
  return std::nullopt;
}

class Prover {
 public:
  explicit Prover(const Ranges& ranges) {
    for (const auto& [name, range] : ranges) add_atom(Formula::variable(name), range);
  }

  Remainder remainder_of(const Formula& condition) {
    if (condition.is("not", 1)) {
      if (const auto opposite = opposite_of(condition.operands[0])) return remainder_of(*opposite);
    }
    if (condition.is("and") || condition.is("or")) {
      const auto first = remainder_of(condition.operands[0]);
      const auto second = remainder_of(condition.operands[1]);
      if (first && second) return Formula::call(condition.name, {*first, *second});
      if (condition.is("or")) return std::nullopt;
      return first ? first : second;
    }
    try {
      if (holds(condition)) return std::nullopt;
      if (condition.is("ne") && condition.operands[0].is("mod")) return of_remainder(condition);
      return condition.is("ne") || condition.is("gt") || condition.is("lt") ? of_multiple(condition) : condition;
    } catch (const Undecidable&) {
      return condition;
    }
  }

  /// Polynomials that are all at least zero just where a comparison holds. None for any other condition.
  std::vector<Polynomial> slacks(const Formula& comparison) {
    const auto excess = [&] { return value(comparison.operands[0]) - value(comparison.operands[1]); };
    if (comparison.is("ge")) return {excess()};
    if (comparison.is("gt")) return {excess() - 1};
    if (comparison.is("le")) return {0 - excess()};
    if (comparison.is("lt")) return {-1 - excess()};
    if (comparison.is("eq")) return {excess(), 0 - excess()};
    return {};
  }

  bool is_at_least(const Polynomial& polynomial, double least) const { return range_of(polynomial).least >= least; }

 private:
  bool holds(const Formula& condition) {
    if (condition.is("ne")) return is_nonzero(value(condition.operands[0]) - value(condition.operands[1]));
    const auto all = slacks(condition);
    return !all.empty() && std::ranges::all_of(all, [&](const auto& slack) { return is_at_least(slack, 0); });
  }

  bool is_nonzero(const Polynomial& polynomial) const {
    const auto range = range_of(polynomial);
    if (range.least > 0 || range.most < 0) return true;
    // No multiple of an integer cancels a constant that is smaller than that integer.
    const auto constant = polynomial.constant_term();
    return constant != 0 && std::ranges::any_of(atoms_, [&](const auto& atom) {
             return atom.second.least > static_cast<double>(std::abs(constant)) &&
                    (polynomial - constant).over({{atom.first}, 1});
           });
  }

  /// `m % (b*m) != 0` says two things, that `b` is not 1 and that `m` is not 0. If the first is proven, the second is
  /// left.
  Remainder of_remainder(const Formula& condition) {
    const auto& parts = condition.operands[0].operands;
    const auto factor = value(parts[1]).over(value(parts[0]));
    if (!factor || !is_at_least(*factor, 2) || !value(condition.operands[1]).terms().empty()) return condition;
    return remainder_of(Formula::call("ne", {parts[0], Formula::of(0)}));
  }

  /// The same for `b*m != m` and `b*m > m`, also where a constant has been added to both sides.
  Remainder of_multiple(const Formula& condition) {
    for (const std::size_t side : {0, 1}) {
      const auto multiple = value(condition.operands[side]);
      const auto& part = condition.operands[1 - side];
      for (const auto added : {std::int64_t{0}, multiple.constant_term()}) {
        const auto factor = (multiple - added).over(value(part) - added);
        if (!factor || factor->is_constant() || value(part).is_constant()) continue;
        if (condition.is("ne") ? !is_nonzero(*factor - 1) : !is_at_least(*factor, 2)) continue;
        const auto limit = Formula::of(added);
        return remainder_of(Formula::call(condition.name, {side == 0 ? part : limit, side == 0 ? limit : part}));
      }
    }
    return condition;
  }

  Polynomial value(const Formula& formula) {
    const auto operand = [&](std::size_t index) { return value(formula.operands[index]); };
    if (formula.kind == Formula::Kind::Integer) return formula.integer;
    if (formula.kind == Formula::Kind::Variable && atoms_.contains(formula.name)) return {{formula.name}, 1};
    if (formula.is("neg", 1)) return 0 - operand(0);
    if (formula.is("add")) return operand(0) + operand(1);
    if (formula.is("sub")) return operand(0) - operand(1);
    if (formula.is("mul")) return operand(0) * operand(1);
    if (formula.is("pow")) return power(operand(0), operand(1));
    if (formula.is("floordiv") || formula.is("mod")) return divided(formula, operand(0), operand(1));
    if (formula.is("max") || formula.is("min")) return chosen(formula, operand(0), operand(1));
    for (const auto* rounding : {"ceil", "floor", "trunc", "int"}) {
      if (formula.is(rounding, 1)) return add_atom(formula, {});
    }
    throw Undecidable();
  }

  static Polynomial power(const Polynomial& base, const Polynomial& exponent) {
    constexpr std::int64_t highest = 8;
    if (!exponent.is_constant() || exponent.constant_term() < 0 || exponent.constant_term() > highest)
      throw Undecidable();
    Polynomial result = 1;
    for (std::int64_t i = 0; i < exponent.constant_term(); ++i) result = result * base;
    return result;
  }

  Polynomial divided(const Formula& formula, const Polynomial& dividend, const Polynomial& divisor) {
    const bool is_remainder = formula.is("mod");
    const auto above = range_of(dividend);
    const auto below = range_of(divisor);
    if (below.least < 1) return add_atom(formula, {});
    // `(b*n + n - 1) // n`, which counts rows of `n`, is one less than long division gives.
    const auto whole = dividend.quotient_by(divisor);
    for (const auto& quotient : {whole, whole - 1, Polynomial()}) {
      const auto rest = dividend - quotient * divisor;
      if (is_at_least(rest, 0) && is_at_least(divisor - rest, 1)) return is_remainder ? rest : quotient;
    }
    if (is_remainder) return add_atom(formula, {0, below.most - 1});
    return add_atom(formula, {std::floor(above.least / (above.least < 0 ? below.least : below.most)),
                              above.most < 0 ? -1 : std::floor(above.most / below.least)});
  }

  Polynomial chosen(const Formula& formula, const Polynomial& a, const Polynomial& b) {
    const bool is_max = formula.is("max");
    if (is_at_least(a - b, 0)) return is_max ? a : b;
    if (is_at_least(b - a, 0)) return is_max ? b : a;
    const auto pick = [&](double x, double y) { return is_max ? std::max(x, y) : std::min(x, y); };
    const auto first = range_of(a);
    const auto second = range_of(b);
    return add_atom(formula, {pick(first.least, second.least), pick(first.most, second.most)});
  }

  Polynomial add_atom(const Formula& formula, Range range) {
    const auto name = formula.text();
    atoms_.try_emplace(name, rounded_outwards(range));
    return {{name}, 1};
  }

  /// Counts each atom from its least value, so that the terms of `b*n - n` no longer pull against each other.
  Range range_of(const Polynomial& polynomial) const {
    Polynomial shifted;
    for (const auto& [product, coefficient] : polynomial.terms()) {
      Polynomial term = coefficient;
      for (const auto& name : product) {
        const auto least = atoms_.at(name).least;
        if (std::isinf(least)) return {};
        term = term * (Polynomial({name}, 1) + static_cast<std::int64_t>(least));
      }
      shifted = shifted + term;
    }
    const auto constant = static_cast<double>(shifted.constant_term());
    Range range{constant, constant};
    for (const auto& [product, coefficient] : shifted.terms()) {
      auto reach = product.empty() ? 0 : static_cast<double>(coefficient);
      for (const auto& name : product) {
        const auto width = atoms_.at(name).most - atoms_.at(name).least;
        reach = width == 0 || reach == 0 ? 0 : reach * width;
      }
      (reach < 0 ? range.least : range.most) += reach;
    }
    return rounded_outwards(range);
  }

  Ranges atoms_;  ///< The variables, and the parts that are no polynomials, by their text.
};

}  // namespace

std::optional<Formula> left_to_check(const Formula& condition, const Ranges& ranges) {
  return Prover(ranges).remainder_of(condition);
}

bool follows_from(const Formula& comparison, const Formula& known, const Ranges& ranges) {
  try {
    Prover prover(ranges);
    const auto goals = prover.slacks(comparison);
    const auto given = prover.slacks(known);
    return !goals.empty() && std::ranges::all_of(goals, [&](const Polynomial& goal) {
      return std::ranges::any_of(given, [&](const Polynomial& slack) { return prover.is_at_least(goal - slack, 0); });
    });
  } catch (const Undecidable&) {
    return false;
  }
}

}  // namespace kiln::pt2
