#include <algorithm>
#include <cmath>
#include <format>
#include <limits>
#include <map>

#include <ATen/ATen.h>
#include <ATen/core/class_type.h>

#include <kiln/data/outputs.hpp>
#include <kiln/support/tensors.hpp>
#include <kiln/support/text.hpp>

namespace kiln {
namespace {

void flatten_into(const c10::IValue& value, const std::string& name, Leaves& leaves) {
  const auto add_each = [&](const auto& items) {
    for (std::size_t i = 0; i < items.size(); ++i) flatten_into(items[i], std::format("{}[{}]", name, i), leaves);
  };
  if (value.isList()) {
    add_each(value.toListRef());
  } else if (value.isTuple()) {
    add_each(value.toTupleRef().elements());
  } else if (value.isObject()) {
    add_each(value.toObjectRef().slots());
  } else if (value.isGenericDict()) {
    std::map<std::string, c10::IValue> by_key;
    for (const auto& entry : value.toGenericDict()) by_key.emplace(c10::str(entry.key()), entry.value());
    for (const auto& [key, item] : by_key) flatten_into(item, std::format("{}[{}]", name, key), leaves);
  } else if (value.isDouble()) {
    leaves.emplace_back(name, at::scalar_tensor(value.toDouble(), at::kDouble));
  } else if (!value.isNone()) {
    leaves.emplace_back(name, value);
  }
}

Distance mismatch(std::string description) {
  return {.error = std::numeric_limits<double>::infinity(), .mismatch = std::move(description)};
}

at::Tensor plain(const at::Tensor& tensor) {
  if (tensor.is_quantized()) return tensor.dequantize();
  if (tensor.is_nested()) return tensor.to_padded_tensor(0);
  const auto dense = tensor.layout() == at::kStrided ? tensor : tensor.to_dense();
  return dense.is_complex() ? at::view_as_real(dense.resolve_conj()) : dense;
}

Distance measure_floats(const std::string& name, at::Tensor actual, at::Tensor expected) {
  actual = actual.to(at::kDouble);
  expected = expected.to(at::kDouble);
  if (!all_finite(actual) || !all_finite(expected)) {
    const auto alike =
        (actual.isfinite() & expected.isfinite()) | (actual.isnan() & expected.isnan()) | (actual == expected);
    if (!alike.all().item<bool>()) return mismatch(name + " has NaN or infinity in other places than expected");
    actual = actual.nan_to_num(0, 0, 0);
    expected = expected.nan_to_num(0, 0, 0);
  }
  const auto scale = expected.norm().item<double>();
  const auto error = (actual - expected).norm().item<double>() / (scale > 0 ? scale : 1);
  if (std::isnan(error)) return mismatch(name + " is too large to compare");
  return {.error = error, .worst = name};
}

Distance measure_leaf(const std::string& name, const c10::IValue& actual, const c10::IValue& expected) {
  if (actual.tagKind() != expected.tagKind()) {
    return mismatch(std::format("{} is {} where {} is expected", name, actual.tagKind(), expected.tagKind()));
  }
  if (!expected.isTensor()) return {.agreement = actual == expected ? 1.0 : 0.0};
  const auto got = plain(actual.toTensor());
  const auto wanted = plain(expected.toTensor());
  if (got.sizes() != wanted.sizes() || got.scalar_type() != wanted.scalar_type()) {
    return mismatch(std::format("{} is {} where {} is expected", name, describe(got), describe(wanted)));
  }
  if (wanted.is_floating_point()) return measure_floats(name, got, wanted);
  return {.agreement =
              wanted.numel() == 0 ? 1.0 : (got == wanted).sum().item<double>() / static_cast<double>(wanted.numel())};
}

}  // namespace

Leaves flatten(const c10::IValue& value) {
  Leaves leaves;
  flatten_into(value, "output", leaves);
  return leaves;
}

std::string Distance::describe(double tolerance) const {
  if (!mismatch.empty()) return mismatch;
  if (error > tolerance)
    return std::format("{} has an error of {:.3g}, and the tolerance is {:g}", worst, error, tolerance);
  return std::format("only {:.4g}% of the integer or text outputs agree", 100 * agreement.value_or(1));
}

void Distance::include(const Distance& other) {
  if (other.error > error) {
    error = other.error;
    worst = other.worst;
    mismatch = other.mismatch;
  }
  if (other.agreement) agreement = std::min(agreement.value_or(1), *other.agreement);
}

std::string output_name(std::string_view label) {
  auto name = join(split(label.substr(std::min(label.size(), std::string_view("output[").size())), '['), ".");
  std::erase(name, ']');
  return name.empty() ? "0" : name;
}

Distance measure(const Leaves& actual, const Leaves& expected) {
  if (actual.size() != expected.size()) {
    return mismatch(
        std::format("it gives {} where {} are expected", count_of(actual.size(), "output"), expected.size()));
  }
  Distance distance;
  for (std::size_t i = 0; i < actual.size(); ++i)
    distance.include(measure_leaf(actual[i].first, actual[i].second, expected[i].second));
  return distance;
}

Distance measure(const c10::IValue& actual, const c10::IValue& expected) {
  const auto got = flatten(actual);
  const auto wanted = flatten(expected);
  const auto [first, second] =
      std::ranges::mismatch(got, wanted, {}, &Leaves::value_type::first, &Leaves::value_type::first);
  if (first != got.end() && second != wanted.end()) {
    return mismatch(std::format("it gives {} where {} is expected", first->first, second->first));
  }
  return measure(got, wanted);
}

}  // namespace kiln
