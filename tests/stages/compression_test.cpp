#include "trials.hpp"

namespace kiln::testing {
namespace {

std::string prune_half() { return stage("prune", "pruning_fn = 'l1_unstructured'\namount = 0.5"); }

TEST(Prune, MasksTheSmallestWeightsOfEachLayer) {
  const auto trial = run_on_tiny_model(prune_half());
  for (const auto* name : {"hidden.weight", "head.weight"}) {
    const auto size = trial.before.weight(name).value.abs();
    EXPECT_TRUE(trial.after.weight(name).mask.equal(size > size.median())) << name;
  }
  EXPECT_EQ(number_in(trial, "sparsity"), 0.5);
}

TEST(RemoveReparam, MakesMasksPermanent) {
  const auto masked = run_on_tiny_model(prune_half());
  const auto plain = run_on_tiny_model(prune_half() + stage("remove-reparam"));
  const auto& weight = plain.after.weight("head.weight");
  EXPECT_FALSE(weight.mask.defined());
  EXPECT_TRUE(weight.value.equal(masked.after.weight("head.weight").effective()));
}

TEST(Quantize, RoundsEachWeightToTheNearestOfItsLevels) {
  const auto trial = run_on_tiny_model(stage("quantize", "per_channel = true\nexclude = ['head']"));
  const auto before = trial.before.weight("hidden.weight").value;
  const auto half_step = before.abs().amax(1, /*keepdim=*/true) / 255;
  const auto moved = (trial.after.weight("hidden.weight").effective() - before).abs();
  EXPECT_TRUE((moved <= half_step * 1.0001).all().item<bool>());
  EXPECT_GT(moved.max().item<double>(), 0);
  EXPECT_FALSE(trial.after.weight("head.weight").encoded.has_value());
}

TEST(Quantize, EncodesANewValueAgain) {
  const auto trial = run_on_tiny_model(stage("quantize"));
  auto model = trial.after;
  model.set("head.weight", model.weight("head.weight").value * 2);
  EXPECT_TRUE(model.weight("head.weight").effective().equal(trial.after.weight("head.weight").effective() * 2));
}

TEST(Quantize, KeepsTheZerosOfALaterMask) {
  for (const auto* dtype : {"dtype = 'qint8'", "dtype = 'float16'"}) {
    const auto rounded = run_on_tiny_model(stage("quantize", dtype));
    const auto pruned = run_on_tiny_model(stage("quantize", dtype) + prune_half());
    const auto& weight = pruned.after.weight("head.weight");
    EXPECT_TRUE(weight.effective().equal(rounded.after.weight("head.weight").effective() * weight.mask)) << dtype;
  }
}

TEST(AmpInit, StoresHalfWeightsAndStillGivesFloat32) {
  const auto trial = run_on_tiny_model(stage("amp-init", "opt_level = 'O2'"));
  const auto x = at::linspace(-1, 1, 24).view({3, 8});
  EXPECT_EQ(trial.after.weight("head.weight").value.scalar_type(), at::kHalf);
  EXPECT_TRUE(outputs_of(trial.after, x).allclose(by_hand(trial.before, x), /*rtol=*/0, /*atol=*/0.02));
}

TEST(Compression, IsRefusedBeforeItRunsByAFormatThatCannotHoldIt) {
  expect_refusal(stage("quantize") + stage("save", "path = 'w.safetensors'"), Status::Invalid, "no form for quantized");
}

}  // namespace
}  // namespace kiln::testing
