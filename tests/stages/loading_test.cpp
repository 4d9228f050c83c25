#include <kiln/graph.hpp>

#include "trials.hpp"

namespace kiln::testing {
namespace {

TEST(LoadCheckpoint, TakesTheWeightsOfTheCheckpoint) {
  const auto scratch = run_on_tiny_model("");
  auto weights = state_dict(scratch.before);
  for (auto& [name, tensor] : weights) tensor = tensor * 0.5;
  const auto checkpoint = scratch.folder / "half.safetensors";
  write_safetensors(checkpoint, weights, {});

  const auto trial = run_on_tiny_model(
      stage("load-checkpoint", std::format("model = 'tiny.pt'\ncheckpoint = '{}'", checkpoint.c_str())));
  for (const auto& [name, tensor] : weights) EXPECT_TRUE(trial.after.weight(name).value.equal(tensor)) << name;
}

TEST(SetMode, SetsTheModeOfTheModel) {
  EXPECT_EQ(run_on_tiny_model(stage("set-mode", "mode = 'train'")).after.mode(), Mode::Train);
}

TEST(Trace, NarrowsTheModelToOneLayer) {
  const auto trial = run_on_tiny_model(stage("trace", "module = 'hidden'\ninput_key = 'x'"));
  const auto x = at::linspace(-1, 1, 24).view({3, 8});
  const auto& model = trial.before;
  EXPECT_EQ(trial.after.weights().size(), 2);
  EXPECT_TRUE(outputs_of(trial.after, x)
                  .equal(at::linear(x, model.weight("hidden.weight").value, model.weight("hidden.bias").value)));
}

TEST(Wrap, PutsTheModelInThePlaceOfThePlaceholder) {
  const auto scratch = run_on_tiny_model("");
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  torch::jit::Module placeholder("__torch__.Placeholder", unit);
  torch::jit::Module wrapper("__torch__.Wrapper", unit);
  for (auto* module : {&placeholder, &wrapper}) module->register_attribute("training", c10::BoolType::get(), false);
  placeholder.define("def forward(self, x):\n  return x\n");
  wrapper.register_module("model", placeholder);
  wrapper.define("def forward(self, raw):\n  return self.model.forward(raw / 255)\n");
  wrapper.save(scratch.folder / "wrapper.pt");

  const auto trial = run_on_tiny_model(
      stage("wrap", std::format("wrapper = '{}/wrapper.pt'\ninputs = [{{ name = 'raw', shape = ['batch', 8] }}]",
                                scratch.folder.c_str())));
  const auto raw = at::linspace(0, 255, 24).view({3, 8});
  EXPECT_TRUE(outputs_of(trial.after, raw).allclose(by_hand(trial.before, raw / 255)));
}

}  // namespace
}  // namespace kiln::testing
