#include "ports.hpp"

#include <algorithm>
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

}  // namespace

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
  // A detector gives a dictionary for each image. For one image, the keys alone name its outputs.
  const bool is_one_result = output.isList() && output.toListRef().size() == 1 && output.toListRef()[0].isGenericDict();
  add_ports(is_one_result ? output.toListRef()[0] : output, is_one_result ? type->containedType(0) : type, "", "",
            ports);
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

}  // namespace kiln::onnx
