#include "emit/axis_names.hpp"

#include <algorithm>
#include <cstring>
#include <format>
#include <numeric>

#include <kiln/onnx/shapes.hpp>

namespace kiln::onnx {
namespace {

bool is_one_of(const Operation& operation, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, operation.name) > 0;
}

std::optional<Formula> if_short(const Formula& formula) {
  return formula.is_short() ? std::optional(formula) : std::nullopt;
}

std::optional<Formula> product_of(const std::vector<Formula>& factors) {
  std::optional<Formula> product = 1;
  for (const auto& factor : factors)
    product = product && factor.is_short() ? if_short(*product * factor) : std::nullopt;
  return product;
}

/// The one of some sizes that broadcasting lines up with an axis of the result.
Formula size_along(const std::vector<Formula>& sizes, const Value& result, std::int64_t axis) {
  const auto place = axis - result.rank() + std::ssize(sizes);
  return place < 0 ? Formula(1) : sizes[place];
}

/// What a convolution or a pooling adds to the size of a spatial axis, if it takes every step.
std::optional<std::int64_t> window_growth(const Operation& operation, std::size_t axis) {
  const auto kernel = find_attribute<Ints>(operation.attributes, "kernel_shape");
  if (!kernel) return std::nullopt;
  const auto at = [&](std::string_view name, std::size_t i, std::int64_t usual) {
    const auto numbers = find_attribute<Ints>(operation.attributes, name);
    return numbers ? numbers->at(i) : usual;
  };
  if (at("strides", axis, 1) != 1) return std::nullopt;
  return at("pads", axis, 0) + at("pads", axis + kernel->size(), 0) - at("dilations", axis, 1) * (kernel->at(axis) - 1);
}

}  // namespace

void AxisNames::add_input(const Value& input) {
  for (const auto& dim : input.shape()) {
    if (!dim.size) input_axes_.insert(dim.symbol);
  }
}

void AxisNames::follow(const Operation& operation, const Value& result) {
  const auto has_rank = [](const Value& x) { return !x.exists() || (x.facts().shape && !x.facts().is_sequence); };
  if (!operation.domain.empty() || !has_rank(result) || !std::ranges::all_of(operation.inputs, has_rank)) return;
  if (result.type() == Type::Int64 && result.rank() <= 1) {
    if (auto elements = computed_elements(operation)) elements_[result.facts().name] = std::move(*elements);
  }
  for (const auto axis : counting(0, result.rank())) {
    const auto& dim = result.shape()[axis];
    const auto is_inherited = [&](const Value& x) { return x.exists() && std::ranges::count(x.shape(), dim) > 0; };
    if (dim.size || input_axes_.contains(dim.symbol) || std::ranges::any_of(operation.inputs, is_inherited)) continue;
    if (const auto size = computed_size(operation, result, axis)) meanings_.try_emplace(dim.symbol, *size);
    if (operation.name == "Slice" && operation.inputs.size() == 5) follow_slice(operation, axis, dim.symbol);
  }
}

void AxisNames::follow_slice(const Operation& slice, std::int64_t axis, const std::string& symbol) {
  const auto argument = [&](std::size_t i) { return elements_of(slice.inputs[i]).value_or(Formulas()); };
  const auto whole = sizes_of(slice.inputs.front())[axis];
  if (argument(3).size() == 1 && argument(3) != Formulas{axis}) meanings_.try_emplace(symbol, whole);
  const auto [start, end] = std::pair(argument(1), argument(2));
  if (argument(3) != Formulas{axis} || argument(4) != Formulas{1} || start.empty() || end.empty()) return;
  const auto length = end.front() - start.front();
  if (!start.front().is_never_negative() || !length.is_never_negative()) return;
  ceilings_[symbol] = length;
  if ((whole - end.front()).is_never_negative()) meanings_.try_emplace(symbol, length);
}

void AxisNames::equate_parts(const Operation& concat) {
  const auto& parts = concat.inputs;
  const auto is_of_first_rank = [&](const Value& part) { return part.facts().shape && part.rank() == parts[0].rank(); };
  if (!parts[0].facts().shape || !std::ranges::all_of(parts, is_of_first_rank)) return;
  for (const auto axis : counting(0, parts[0].rank())) {
    if (axis == parts[0].axis(find_attribute<std::int64_t>(concat.attributes, "axis").value())) continue;
    const auto is_named = [&](const Value& part) { return is_of_inputs(sizes_of(part)[axis]); };
    const auto named = std::ranges::find_if(parts, is_named);
    for (const auto& part : parts) {
      if (named != parts.end() && !is_named(part)) meanings_[part.shape()[axis].symbol] = sizes_of(*named)[axis];
    }
  }
}

void AxisNames::choose(const Value& output, const Labels& labels) {
  for (const auto& [axis, label] : labels) {
    const auto& dim = output.shape()[output.axis(axis)];
    if (dim.is_known() && !is_of_inputs(formula_of(dim))) labels_.try_emplace(formula_of(dim).text(), label);
  }
}

Value::Facts AxisNames::declared(const std::string& name, const Value& output, const Labels& labels) {
  auto facts = output.facts();
  if (!facts.shape) return facts;
  for (std::size_t axis = 0; axis < facts.shape->size(); ++axis) {
    auto& dim = facts.shape->at(axis);
    if (dim.symbol.empty() || dim.size) continue;
    const auto size = formula_of(dim);
    auto own = std::format("{}_{}", name, axis);
    while (input_axes_.contains(own)) own += "_out";
    const bool is_named = is_of_inputs(size) && !size.as_number();
    dim.symbol = is_named ? size.text() : labels_.try_emplace(size.text(), own).first->second;
  }
  for (const auto& [axis, label] : labels) {
    if (!output.extent(axis)) facts.shape->at(output.axis(axis)).symbol = label;
  }
  return facts;
}

Formula AxisNames::formula_of(const Dim& dim) const {
  if (dim.size) return *dim.size;
  return meanings_.contains(dim.symbol) ? meanings_.at(dim.symbol) : Formula(dim.symbol);
}

AxisNames::Formulas AxisNames::sizes_of(const Value& value) const {
  Formulas sizes;
  for (const auto& dim : value.shape()) sizes.push_back(formula_of(dim));
  return sizes;
}

std::optional<AxisNames::Formulas> AxisNames::elements_of(const Value& value) const {
  constexpr std::int64_t longest = 16;
  if (!value.exists() || value.type() != Type::Int64) return std::nullopt;
  const auto& facts = value.facts();
  if (elements_.contains(facts.name)) return elements_.at(facts.name);
  Ints numbers;
  if (const auto number = value.as_int()) {
    numbers = {*number};
  } else if (facts.data && value.rank() == 1 && value.extent(0) > 0 && value.extent(0) <= longest) {
    numbers.resize(value.fixed_extent(0));
    std::memcpy(numbers.data(), facts.data->bytes.data(), facts.data->bytes.size());
  }
  const Formulas elements(numbers.begin(), numbers.end());
  return !elements.empty() && std::ranges::all_of(elements, &Formula::is_short) ? std::optional(elements)
                                                                                : std::nullopt;
}

std::optional<AxisNames::Formulas> AxisNames::computed_elements(const Operation& operation) const {
  if (operation.name == "Shape" && operation.attributes.empty()) return sizes_of(operation.inputs.front());
  if (is_one_of(operation, {"Squeeze", "Unsqueeze"})) return elements_of(operation.inputs.front());
  // A check picks the only element of a constant.
  if (operation.name == "GatherElements")
    return operation.inputs.front().shape() == Shape{{1}} && operation.inputs.back().shape() == Shape{{1}}
               ? elements_of(operation.inputs.front())
               : std::nullopt;
  Formulas all;
  for (const auto& input : operation.inputs) {
    const auto elements = elements_of(input);
    if (!elements) return std::nullopt;
    all.insert(all.end(), elements->begin(), elements->end());
  }
  if (operation.name == "Concat") return all;
  if (operation.name == "Neg" && all.size() == 1) return Formulas{Formula() - all.front()};
  if (operation.inputs.size() != 2) return std::nullopt;
  if (const auto index = operation.inputs[1].as_int(); operation.name == "Gather" && index >= 0)
    return index < std::ssize(all) - 1 ? std::optional(Formulas{all[*index]}) : std::nullopt;
  if (all.size() != 2 || !std::ranges::all_of(all, &Formula::is_short)) return std::nullopt;
  if (operation.name == "Mod") return all[0].divided_by(all[1]) ? std::optional(Formulas{0}) : std::nullopt;
  const auto result = operation.name == "Add"   ? if_short(all[0] + all[1])
                      : operation.name == "Sub" ? if_short(all[0] - all[1])
                      : operation.name == "Mul" ? if_short(all[0] * all[1])
                      : operation.name == "Div" ? all[0].divided_by(all[1])
                                                : std::nullopt;
  return result ? std::optional(Formulas{*result}) : std::nullopt;
}

std::optional<Formula> AxisNames::computed_size(const Operation& operation, const Value& result,
                                                std::int64_t axis) const {
  const auto& inputs = operation.inputs;
  const auto size_in = [&](const Value& input) { return size_along(sizes_of(input), result, axis); };
  if (is_one_of(operation, {"Add", "And", "Div", "Equal", "Less", "LessOrEqual", "MatMul", "Max", "Min", "Mod", "Mul",
                            "Or", "Pow", "Sub", "Where", "Xor"})) {
    if (operation.name == "MatMul" && (axis >= result.rank() - 2 || inputs[0].rank() < 2 || inputs[1].rank() < 2))
      return std::nullopt;
    std::optional<Formula> size = 1;
    for (const auto& input : inputs) size = size ? broadcast(*size, size_in(input)) : std::nullopt;
    return size;
  }
  if (operation.name == "Concat" && find_attribute<std::int64_t>(operation.attributes, "axis") == axis) {
    const auto add = [&](const Formula& sum, const Value& part) { return sum + size_in(part); };
    return if_short(std::accumulate(inputs.begin(), inputs.end(), Formula(), add));
  }
  if (is_one_of(operation, {"AveragePool", "Conv", "MaxPool"}) && axis >= 2) {
    const auto growth = window_growth(operation, axis - 2);
    return growth ? if_short(size_in(inputs[0]) + *growth) : std::nullopt;
  }
  if (operation.name == "Flatten" && find_attribute<std::int64_t>(operation.attributes, "axis") == 1) {
    const auto sizes = sizes_of(inputs[0]);
    return axis == 0 ? sizes.at(0) : product_of({sizes.begin() + 1, sizes.end()});
  }
  return operation.name == "Reshape" ? reshaped_size(operation, axis) : requested_size(operation, result, axis);
}

std::optional<Formula> AxisNames::requested_size(const Operation& operation, const Value& result,
                                                 std::int64_t axis) const {
  const auto& inputs = operation.inputs;
  const auto given =
      inputs.size() < 2 ? std::nullopt : elements_of(operation.name == "Resize" ? inputs.back() : inputs[1]);
  if (!given || !inputs[0].exists()) return std::nullopt;
  const auto before = size_along(sizes_of(inputs[0]), result, axis);
  if (operation.name == "Range" && inputs[0].is_constant(0) && inputs[2].is_constant(1))
    return given->front().is_never_negative() ? std::optional(given->front()) : std::nullopt;
  if (operation.name == "Resize") return given->at(axis);
  if (operation.name == "Expand") return broadcast(before, size_along(*given, result, axis));
  if (operation.name == "Tile") return product_of({before, given->at(axis)});
  if (operation.name == "Pad" && inputs.size() < 4)
    return if_short(before + given->at(axis) + given->at(axis + result.rank()));
  return std::nullopt;
}

std::optional<Formula> AxisNames::reshaped_size(const Operation& operation, std::int64_t axis) const {
  auto sizes = elements_of(operation.inputs.at(1));
  if (!sizes || axis >= std::ssize(*sizes)) return std::nullopt;
  const auto before = sizes_of(operation.inputs.front());
  const bool zeros_copy = operation.attributes.empty();
  for (std::size_t i = 0; i < std::min(sizes->size(), before.size()); ++i) {
    if (zeros_copy && sizes->at(i) == 0) sizes->at(i) = before[i];
  }
  if (sizes->at(axis) != -1) return sizes->at(axis);
  sizes->erase(sizes->begin() + axis);
  const auto [all, others] = std::pair(product_of(before), product_of(*sizes));
  return all && others ? all->divided_by(*others) : std::nullopt;
}

std::optional<Formula> AxisNames::broadcast(const Formula& a, const Formula& b) const {
  const auto yields = [&](const Formula& size, const Formula& other) {
    return size == other || size == 1 || (ceilings_.contains(size.text()) && ceilings_.at(size.text()) == other);
  };
  return yields(b, a) ? std::optional(a) : yields(a, b) ? std::optional(b) : std::nullopt;
}

bool AxisNames::is_of_inputs(const Formula& size) const { return std::ranges::includes(input_axes_, size.names()); }

}  // namespace kiln::onnx
