#include "commands/init_inputs.hpp"

#include <algorithm>
#include <format>

#include "commands/toml_text.hpp"

namespace kiln::commands {
namespace {

std::string shape_line(const std::vector<Dimension>& shape) {
  Names sizes;
  for (const auto& size : shape)
    sizes.push_back(size.axis.empty() ? std::to_string(size.offset) : quoted_text(size.axis));
  return std::format("shape = [{}]\n", join(sizes, ", "));
}

bool runs_with(const Model& model, const std::string& method, const Inputs& inputs) {
  try {
    return !Examples(model, {.method = method}, inputs, 0, map_file).all().empty();
  } catch (const Error&) {
    return false;
  }
}

/// A plain trace has sizes, but does not say which may vary. The first does, if the model runs so.
std::string traced_input_tables(const Model& model, const std::string& method,
                                const std::vector<RecordedInput>& recorded) {
  Inputs fixed;
  Inputs batched;
  for (const auto& [spec, sample, sizes, is_inherited, may_be_zero] : recorded) {
    auto& shape = fixed.specs.emplace_back(spec).shape.emplace();
    for (const auto size : sizes) shape.push_back({.offset = size});
    batched.specs.push_back(fixed.specs.back());
    const auto& first = recorded.front().sizes;
    if (!sizes.empty() && !first.empty() && sizes[0] == first[0])
      batched.specs.back().shape->front() = {.axis = "batch"};
  }
  std::string text;
  for (const auto& spec : (runs_with(model, method, batched) ? batched : fixed).specs) {
    text += std::format(
        "\n[[input]]\nname = {}\n{}dtype = \"{}\"\n# file = \"batch.npz\"  # a real batch verifies "
        "more than generated values\n",
        quoted_text(spec.name), shape_line(spec.shape.value()), spec.dtype.value());
  }
  return text;
}

}  // namespace

std::string recorded_input_tables(const Model& model, const std::string& method) {
  const auto recorded = model.recorded_inputs({.method = method});
  const bool has_shapes =
      std::ranges::all_of(recorded, [](const auto& input) { return input.spec.shape || input.spec.value; });
  if (!has_shapes) return traced_input_tables(model, method, recorded);
  std::string text = "\n# The model file records these inputs. To verify on other data, give each a `file`.\n";
  for (const auto& [spec, sample, sizes, is_inherited, may_be_zero] : recorded) {
    text += std::format("{}[[input]]\nname = {}\n", text.ends_with(".\n") ? "" : "\n", quoted_text(spec.name));
    if (spec.shape) text += "# " + shape_line(*spec.shape) + std::format("# dtype = \"{}\"\n", spec.dtype.value());
  }
  return text;
}

std::string blank_input_tables(const Model& model, const std::string& method) {
  std::string text;
  for (const auto& argument : model.signature({.method = method})) {
    if (argument.default_value()) continue;
    text += std::format("\n[[input]]\nname = {}\n# {}  # FILL IN, for a {}\n", quoted_text(argument.name()),
                        argument.type()->cast<c10::TensorType>() ? R"(shape = ["batch", 3, 224, 224])" : "value = ...",
                        argument.type()->annotation_str());
  }
  return text;
}

}  // namespace kiln::commands
