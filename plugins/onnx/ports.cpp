#include "ports.hpp"

#include <algorithm>
#include <charconv>
#include <format>

namespace kiln::onnx {
namespace {

void add_ports(const IValue& value, const c10::TypePtr& declared, const std::string& path, const std::string& key,
               Ports& ports) {
  const auto type = declared->cast<c10::OptionalType>() ? declared->containedType(0) : declared;
  const auto member_type = [&](std::size_t index) {
    return index < type->containedTypeSize() ? type->containedType(index) : type;
  };
  if (value.isTuple()) {
    const auto tuple = type->cast<c10::TupleType>();
    const auto& members = value.toTupleRef().elements();
    for (std::size_t i = 0; i < members.size(); ++i) {
      const auto field = tuple && tuple->schema() ? tuple->schema()->arguments()[i].name() : "";
      add_ports(members[i], member_type(i), child_name(path, field.empty() ? std::to_string(i) : field), field, ports);
    }
  } else if (value.isList() && !sequence_in(value)) {
    for (std::size_t i = 0; i < value.toListRef().size(); ++i)
      add_ports(value.toListRef()[i], member_type(0), child_name(path, std::to_string(i)), "", ports);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const auto text = entry.key().isString() ? entry.key().toStringRef() : c10::str(entry.key());
      add_ports(entry.value(), member_type(1), child_name(path, text), text, ports);
    }
  } else if (!value.isNone()) {
    ports.push_back({path, key, path, value.isList() ? value.toListRef().front() : value, ports.size()});
  }
}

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
    if (!axes.as<Literal::List>() && !axes.as<Literal::Table>()) throw Error(malformed);
    for (const auto& axis : axes.as<Literal::List>() ? *axes.as<Literal::List>() : Literal::List()) {
      if (!axis.as<std::int64_t>()) throw Error(malformed);
      labels[*axis.as<std::int64_t>()] = std::format("{}_{}", name, to_string(axis));
    }
    for (const auto& [key, label] : axes.as<Literal::Table>() ? *axes.as<Literal::Table>() : Literal::Table()) {
      std::int64_t axis = 0;
      const auto read = std::from_chars(key.data(), key.data() + key.size(), axis);
      if (read.ec != std::errc() || *read.ptr != '\0' || !label.as<std::string>() || label.as<std::string>()->empty())
        throw Error(malformed);
      labels[axis] = *label.as<std::string>();
    }
  }
  return parsed;
}

IValues leaves_of(const IValue& value) {
  IValues leaves;
  any_leaf(value, [&](const IValue& leaf) {
    if (!leaf.isNone()) leaves.push_back(leaf);
    return false;
  });
  return leaves;
}

Ports input_ports(const Model& model, const Examples& examples) {
  // An example has its arguments in the order in which the pipeline first names each.
  Names roots;
  for (const auto& input : examples.shapes()) {
    const auto root = split(input.name, '.').front();
    if (std::ranges::count(roots, root) == 0) roots.push_back(root);
  }
  const auto& example = examples.all().front();
  Ports ports;
  for (const auto& argument : model.signature({})) {
    const auto given =
        std::ranges::find(example.arguments, argument.name(), [](const auto& pair) { return pair.first; });
    add_ports(given->second, argument.type(), roots.at(given - example.arguments.begin()), "", ports);
  }
  for (const auto& port : ports) {
    if (port.example.isTensor() ? !port.example.toTensor().is_complex() : port.example.isScalar()) continue;
    throw Error(std::format("the input `{}` is neither a real tensor nor a number, so ONNX cannot take it", port.path),
                "fix it with `predict_params` of `trace`, or export the layer that takes tensors with its `module`");
  }
  return ports;
}

Ports output_ports(const IValue& output, const c10::TypePtr& type, const Ports& inputs) {
  Ports ports;
  add_ports(output, type, "", "", ports);
  if (ports.empty()) throw Error("the model returns nothing that ONNX could give");
  for (auto& port : ports) {
    const bool is_positional = port.path.empty() || std::isdigit(static_cast<unsigned char>(port.path.front())) != 0;
    if (is_positional) port.name = ports.size() == 1 ? "output" : "output_" + port.path;
    while (std::ranges::count(inputs, port.name, &Port::name) > 0) port.name += "_out";
    const Term* term = term_in(port.example);
    if (term ? !term->value.facts().is_complex : port.example.isScalar()) continue;
    throw Error(std::format("the output `{}` is neither a real tensor nor a number, so ONNX cannot give it", port.name),
                "return tensors, and complex ones through `torch.view_as_real`");
  }
  return ports;
}

void rename(Ports& ports, const Names& names, const std::string& option) {
  Names known;
  for (const auto& port : ports) known.push_back(port.name);
  if (names.size() > ports.size())
    throw Error(std::format("`{}` has {}, but the model has only {}", option, count_of(names.size(), "name"),
                            list_names(known)));

  const auto owner_of = [&](const std::string& name) {
    const auto by_path =
        std::ranges::find_if(ports, [&](const Port& port) { return port.name == name || port.path == name; });
    return by_path != ports.end() || std::ranges::count(ports, name, &Port::key) != 1
               ? by_path
               : std::ranges::find(ports, name, &Port::key);
  };
  const bool are_keys = std::ranges::all_of(names, [&](const auto& name) { return owner_of(name) != ports.end(); });
  for (auto place = ports.begin(); const auto& name : names) {
    const auto owner = owner_of(name);
    if (are_keys && owner >= place) std::rotate(place, owner, owner + 1);
    if (!are_keys && owner != ports.end() && owner != place) {
      throw Error(
          std::format("`{}` would give the name `{}` to `{}`, though another one has that key", option, name,
                      place->name),
          "use only the model's own names, which are " + list_names(known) + ", or only new ones in that order");
    }
    (place++)->name = name;
  }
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
