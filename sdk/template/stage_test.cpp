#include <gtest/gtest.h>

#include <kiln/kiln.hpp>
#include <kiln/testing.hpp>

namespace {

using kiln::testing::run_on_tiny_model;

TEST(NewStage, ClipsTheWeights) {
  const auto trial = run_on_tiny_model(R"(
    [[stage]]
    use = "new-stage"
    limit = 0.5)");
  const auto before = trial.before.weight("head.weight").value;
  EXPECT_GT(before.abs().max().item<double>(), 0.5);
  EXPECT_TRUE(trial.after.weight("head.weight").value.equal(before.clamp(-0.5, 0.5)));
}

TEST(NewStage, RefusesANegativeLimit) {
  EXPECT_THROW(run_on_tiny_model("[[stage]]\nuse = 'new-stage'\nlimit = -1"), kiln::Error);
}

}  // namespace
