#include <gtest/gtest.h>

#include <kiln/support/literal.hpp>
#include <kiln/support/text.hpp>

namespace kiln {
namespace {

TEST(Suggestions, OfferOnlyCloseNames) {
  const Names names{"amount", "dim", "scope"};
  EXPECT_EQ(closest("amuont", names), "amount");
  EXPECT_EQ(closest("SCOPE", names), "scope");
  EXPECT_EQ(closest("sparsity", names), std::nullopt);
  EXPECT_EQ(suggest("sparsity", names), "choose from `amount`, `dim`, `scope`");
}

TEST(DottedNames, AreComparedByWholeParts) {
  EXPECT_TRUE(is_within("encoder.0.weight", "encoder"));
  EXPECT_TRUE(is_within("encoder", "encoder"));
  EXPECT_TRUE(is_within("encoder", ""));
  EXPECT_FALSE(is_within("encoder2.weight", "encoder"));
  EXPECT_EQ(relative_name("encoder.0.weight", "encoder"), "0.weight");
  EXPECT_EQ(relative_name("encoder", "encoder"), "");
  for (const std::string name : {"a", "a.b", "a.b.c"}) EXPECT_EQ(child_name(parent_name(name), leaf_name(name)), name);
}

TEST(DottedNames, AreFoundInASetAsInAList) {
  const Names names{"", "a", "ab", "a.b", "a.bc", "a.b.c", "b.a"};
  for (unsigned members = 0; members < 1U << names.size(); ++members) {
    Names list;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if ((members >> i & 1U) != 0) list.push_back(names[i]);
    }
    for (const auto& name : names)
      EXPECT_EQ(is_within_one_of(name, {list.begin(), list.end()}), is_within_any(name, list)) << name;
  }
}

TEST(Literals, KeepAFloatApartFromAnInteger) {
  const Literal list{Literal::List{{std::int64_t{1}}, {1.0}, {std::string("a\"b")}, {true}}};
  EXPECT_EQ(to_string(list), R"([1, 1.0, "a\"b", true])");
}

}  // namespace
}  // namespace kiln
