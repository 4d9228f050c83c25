#include "commands/tiny_model.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <kiln/graph.hpp>

namespace kiln::commands {

void write_tiny_model(const std::filesystem::path& path) {
  const auto generator = at::detail::createCPUGenerator(0);
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  const auto layer = [&](const std::string& type) {
    torch::jit::Module made("__torch__.tiny." + type, unit);
    made.register_attribute("training", c10::BoolType::get(), false);
    return made;
  };
  const auto linear = [&](const std::string& name, std::int64_t inputs, std::int64_t outputs) {
    auto made = layer(name + ".Linear");
    made.register_parameter("weight", at::randn({outputs, inputs}, generator) / 2, /*is_buffer=*/false);
    made.register_parameter("bias", at::randn({outputs}, generator) / 2, /*is_buffer=*/false);
    made.define("def forward(self, x):\n  return torch.linear(x, self.weight, self.bias)\n");
    return made;
  };
  auto model = layer("Tiny");
  model.register_module("hidden", linear("hidden", 8, 16));
  model.register_module("head", linear("head", 16, 4));
  model.define("def forward(self, x):\n  return self.head.forward(torch.tanh(self.hidden.forward(x)))\n");
  model.save(path, {{"kiln.json", R"({"version": 1, "layers": {}, "non_persistent_buffers": [],
      "methods": {"forward": [{"name": "x", "shape": ["batch", 8], "dtype": "float32"}]}})"}});
}

}  // namespace kiln::commands
