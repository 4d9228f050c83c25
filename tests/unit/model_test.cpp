#include <array>

#include <gtest/gtest.h>

#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>

namespace kiln {
namespace {

/// Its forward writes into a buffer, a parameter and its input. `first` and `second` are tied.
Model restless_model() {
  torch::jit::Module module("__torch__.Restless");
  const auto tied = at::ones({2});
  module.register_parameter("first", tied, false);
  module.register_parameter("second", tied, false);
  module.register_buffer("count", at::zeros({2}));
  module.define(R"(
def forward(self, x):
    self.count.add_(1)
    self.first[0:1].mul_(2)
    return x.add_(self.count) * self.second
)");
  return graph::from_module(module);
}

at::Tensor output_of(const Model& model, const at::Tensor& x) { return model.call({}, {x}).toTensor(); }

TEST(Model, StartsEveryRunFromTheSameState) {
  const auto model = restless_model();
  const auto x = at::ones({2});
  for (int run = 0; run < 2; ++run) EXPECT_TRUE(output_of(model, x).equal(at::tensor({4.0F, 2.0F})));
  EXPECT_TRUE(model.weight("first").value.equal(at::ones({2})));
}

TEST(Model, ChangesTiedWeightsTogetherAndCopiesNotAtAll) {
  const auto original = restless_model();
  auto changed = original;
  EXPECT_TRUE(changed.is_same_state(original));
  changed.set("first", at::full({2}, 3, at::kDouble));
  EXPECT_FALSE(changed.is_same_state(original));
  EXPECT_TRUE(output_of(changed, at::ones({2})).equal(at::tensor({12.0F, 6.0F})));
  EXPECT_TRUE(original.weight("second").value.equal(at::ones({2})));
  EXPECT_THROW(changed.set("first", at::ones({3})), Error);
}

TEST(Model, KeepsInterleavedTiesApart) {
  torch::jit::Module module("__torch__.Interleaved");
  const std::array tensors{at::zeros({1}), at::zeros({1})};
  for (std::size_t i = 0; i < 6; ++i) module.register_parameter("w" + std::to_string(i), tensors.at(i % 2), false);
  module.define("def forward(self):\n    return torch.cat([self.w0, self.w1, self.w2, self.w3, self.w4, self.w5])\n");
  auto model = graph::from_module(module);
  model.set("w3", at::ones({1}));
  EXPECT_TRUE(model.call({}, {}).toTensor().equal(at::arange(6, at::kFloat) % 2));
}

}  // namespace
}  // namespace kiln
