#include "dynamic_axes.hpp"

#include <algorithm>
#include <charconv>
#include <format>

namespace kiln::onnx {
namespace {

std::string label_of(const Dimension& size) {
  auto label = size.scale == 1 ? size.axis : std::format("{}*{}", size.scale, size.axis);
  return size.offset == 0 ? label : std::format("{}{:+}", label, size.offset);
}

/// An input's dimensions as the pipeline has them.
std::vector<Dimension> pipeline_shape(const Port& input, const std::vector<InputShape>& shapes) {
  if (!input.example.isTensor()) return {};
  const auto sizes = input.example.toTensor().sizes();
  const auto named = std::ranges::find(shapes, input.path, &InputShape::name);
  if (named != shapes.end() && named->shape.size() == sizes.size()) return named->shape;
  std::vector<Dimension> fixed;
  for (const auto size : sizes) fixed.push_back({.offset = size});
  return fixed;
}

/// The label of each dimension of an input. It is empty where the size is fixed.
Names labels_of(const Port& input, const std::vector<Dimension>& shape, const std::optional<DynamicAxes>& chosen) {
  Names labels;
  for (const auto& size : shape) labels.push_back(chosen || size.axis.empty() ? "" : label_of(size));
  if (!chosen || !chosen->contains(input.name)) return labels;
  for (const auto& [axis, label] : chosen->at(input.name)) {
    if (axis < -std::ssize(shape) || axis >= std::ssize(shape))
      throw Error(
          std::format("`dynamic_axes` names dimension {} of `{}`, which has {}", axis, input.name, shape.size()));
    labels[axis < 0 ? axis + shape.size() : axis] = label;
  }
  return labels;
}

}  // namespace

DynamicAxes parse_dynamic_axes(const Literal::Table& table) {
  DynamicAxes parsed;
  for (const auto& [name, axes] : table) {
    auto& labels = parsed[name];
    const Error malformed(std::format("`dynamic_axes` cannot give `{}` the axes {}", name, to_string(axes)));
    if (const auto* listed = axes.as<Literal::List>()) {
      for (const auto& axis : *listed) {
        if (!axis.as<std::int64_t>()) throw Error(malformed);
        labels[*axis.as<std::int64_t>()] = std::format("{}_{}", name, to_string(axis));
      }
      continue;
    }
    if (!axes.as<Literal::Table>()) throw Error(malformed);
    for (const auto& [key, label] : *axes.as<Literal::Table>()) {
      std::int64_t axis = 0;
      const auto read = std::from_chars(key.data(), key.data() + key.size(), axis);
      if (read.ec != std::errc() || *read.ptr != '\0' || !label.as<std::string>() || label.as<std::string>()->empty())
        throw Error(malformed);
      labels[axis] = *label.as<std::string>();
    }
  }
  return parsed;
}

InputShapes input_shapes(const Ports& inputs, const Examples& examples, const std::optional<DynamicAxes>& chosen) {
  const auto original = examples.shapes();
  // A label stands for one size: that of the pipeline's axis on which it first lies, or else a new one.
  std::map<std::string, Dimension> meanings;
  for (const auto& input : inputs) {
    const auto shape = pipeline_shape(input, original);
    for (std::size_t i = 0; const auto& label : labels_of(input, shape, chosen)) {
      if (const auto& size = shape[i++]; !label.empty() && !size.axis.empty()) meanings.try_emplace(label, size);
    }
  }

  InputShapes result;
  std::vector<InputShape> tried;
  std::map<std::string, std::int64_t> example_sizes;
  bool differs = false;
  for (const auto& input : inputs) {
    auto shape = pipeline_shape(input, original);
    auto& declared = result.shapes.emplace_back();
    for (const auto& label : labels_of(input, shape, chosen)) {
      const auto axis = std::ssize(declared);
      const auto size = input.example.toTensor().size(axis);
      declared.push_back(label.empty() ? Dim{size} : Dim{{}, label});
      if (!label.empty() && example_sizes.try_emplace(label, size).first->second != size) {
        throw Error(std::format("`dynamic_axes` gives the name `{}` to dimensions of the sizes {} and {}", label,
                                example_sizes[label], size),
                    "dimensions that share a name must be equal in every run");
      }
      const auto meaning =
          label.empty() ? Dimension{.offset = size} : meanings.try_emplace(label, Dimension{label}).first->second;
      differs = differs || meaning.axis != shape[axis].axis;
      shape[axis] = meaning;
    }
    if (input.example.isTensor()) tried.push_back({input.path, shape});
  }
  if (differs) result.examples = std::make_shared<Examples>(examples, tried);
  return result;
}

}  // namespace kiln::onnx
