#include "trials.hpp"

namespace kiln::testing {
namespace {

TEST(Save, WritesTheWeightsWithTheFormatsOwnOption) {
  const auto trial = run_on_tiny_model(stage("save", "path = 'w.ckpt'\nkey = 'weights'"));
  const auto stored = read_data(trial.folder / "w.ckpt");
  EXPECT_TRUE(stored.at("weights.head.bias", "").as<at::Tensor>()->equal(trial.before.weight("head.bias").value));
}

TEST(Save, RefusesADriftPastItsBound) {
  expect_refusal(stage("quantize") + stage("save", "path = 'q.pt'\nmax_error = 1e-6"), Status::Unverified, "max_error");
}

TEST(Onnx, WritesAFileWithTheModelsOperators) {
  const auto trial = run_on_tiny_model(stage("onnx", "opset_version = 17") + stage("save", "path = 'tiny.onnx'"));
  const auto contents = contents_of(trial.folder / "tiny.onnx");
  EXPECT_EQ(contents.operators.at("Tanh"), 1);
  EXPECT_EQ(*find(contents.entries, "opset"), Literal{std::int64_t{17}});
}

TEST(Onnx, OutlastsAStageThatPreservesTheOutputsAndNoOther) {
  const auto save = stage("save", "path = 'tiny.onnx'");
  EXPECT_TRUE(std::filesystem::exists(run_on_tiny_model(stage("onnx") + stage("trace") + save).folder / "tiny.onnx"));
  expect_refusal(stage("onnx") + stage("quantize") + save, Status::Invalid, "`quantize` has changed the model since");
}

TEST(Evaluate, ScoresTheArtifactAndStopsOneThatIsTooPoor) {
  const auto scratch = run_on_tiny_model("");
  const auto x = at::linspace(-3, 3, 80).sin().view({10, 8});
  const auto labels = (by_hand(scratch.before, x).argmax(1) + (at::arange(10) < 3)) % 4;
  write_safetensors(scratch.folder / "data.safetensors", {{"x", x}, {"labels", labels}}, {});
  const auto evaluate = [&](double least) {
    return stage("evaluate", std::format("data = '{}/data.safetensors'\nmin = {}", scratch.folder.c_str(), least));
  };
  run_on_tiny_model(evaluate(0.7));
  expect_refusal(evaluate(0.71), Status::Unverified, "accuracy is 0.7 on the 10 rows");
  expect_refusal(evaluate(0.71), Status::Unverified, "the checkpoint itself falls short");
}

TEST(Benchmark, StopsAnArtifactThatIsNotFastEnough) {
  expect_refusal(stage("benchmark", "runs = 3\nmin_speedup = 1e9"), Status::Unverified, "`min_speedup`");
}

}  // namespace
}  // namespace kiln::testing
