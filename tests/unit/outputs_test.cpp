#include <cmath>

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <kiln/data/outputs.hpp>

namespace kiln {
namespace {

c10::IValue pair_of(c10::IValue first, c10::IValue second) {
  return c10::ivalue::Tuple::create(std::move(first), std::move(second));
}

TEST(Distance, IsRelativeL2OfTheWorstOutput) {
  const auto large = at::tensor({3000.0, 4000.0});
  const auto distance = measure(pair_of(large + 1, at::tensor({3.0, 5.0})), pair_of(large, at::tensor({3.0, 4.0})));
  EXPECT_DOUBLE_EQ(distance.error, 0.2);
  EXPECT_EQ(distance.worst, "output[1]");
}

TEST(Distance, IsAbsoluteFromZero) {
  EXPECT_DOUBLE_EQ(measure(at::tensor({3.0, 4.0}), at::zeros({2}, at::kDouble)).error, 5);
}

TEST(Distance, LeavesOutNonFiniteValuesOnlyWhereTheyMatch) {
  const double nan = std::nan("");
  const auto expected = at::tensor({nan, HUGE_VAL, 2.0});
  EXPECT_DOUBLE_EQ(measure(at::tensor({nan, HUGE_VAL, 3.0}), expected).error, 0.5);
  EXPECT_FALSE(measure(at::tensor({nan, -HUGE_VAL, 2.0}), expected).within(1e9));
  EXPECT_FALSE(measure(at::tensor({0.0, HUGE_VAL, 2.0}), expected).within(1e9));
  EXPECT_FALSE(measure(at::tensor({nan, HUGE_VAL, nan}), expected).within(1e9));
}

TEST(Distance, AllowsNoDifferenceInShapesIntegersOrText) {
  EXPECT_FALSE(measure(at::ones({1, 2}), at::ones({2})).within(1e9));
  EXPECT_FALSE(measure(at::ones({2}, at::kHalf), at::ones({2})).within(1e9));
  EXPECT_FALSE(measure(pair_of("a", 1), pair_of("b", 1)).within(1e9));
  EXPECT_FALSE(measure(pair_of(1, {}), pair_of({}, 1)).within(1e9));
  const auto labels = measure(at::tensor({1, 2, 3, 4}), at::tensor({1, 2, 3, 5}));
  EXPECT_EQ(labels.agreement, 0.75);
  EXPECT_FALSE(labels.within(1e9));
}

}  // namespace
}  // namespace kiln
