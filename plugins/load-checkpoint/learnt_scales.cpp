#include "learnt_scales.hpp"

#include <format>
#include <map>
#include <set>

#include <ATen/core/dispatch/Dispatcher.h>

#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>
#include <kiln/support/json.hpp>

namespace kiln::load_checkpoint {
namespace {

struct LearntLevels {
  at::Tensor scales;
  at::Tensor zero_points;
};

/// As the observers of PyTorch compute them, in float32.
LearntLevels levels_spanning(const at::Tensor& least, const at::Tensor& most, const Json& rule) {
  const auto [first, last] = rule.at("levels").get<std::pair<double, double>>();
  const auto [low, high] = std::pair(least.clamp_max(0).flatten(), most.clamp_min(0).flatten());
  const auto least_scale = rule.at("least_scale").get<double>();
  if (rule.contains("zero_point")) {
    const auto scales = (at::maximum(-low, high) / ((last - first) / 2)).clamp_min(least_scale);
    return {scales, at::full_like(scales, rule["zero_point"].get<std::int64_t>(), at::kLong)};
  }
  const auto scales = ((high - low) / (last - first)).clamp_min(least_scale);
  return {scales, (first - (low / scales).round()).clamp(first, last).to(at::kLong)};
}

LearntLevels observed_levels(const Model& model, const Json& rule) {
  const auto observer = rule.at("observer").get<std::string>();
  const auto& least = model.weight(child_name(observer, "min_val")).value;
  const auto& most = model.weight(child_name(observer, "max_val")).value;
  if (least.numel() == 0 || !all_finite(least) || !all_finite(most))
    throw Error(std::format("the observer `{}` has seen no data", observer), "give a `checkpoint` that was trained");
  return levels_spanning(least, most, rule);
}

/// A layer's weight and bias, with any norm folded in.
std::pair<at::Tensor, at::Tensor> folded_layer(const Model& model, const Json& rule) {
  const auto part = [&](const char* owner, const char* name) {
    const Weight* found = model.find_weight(child_name(rule.at(owner).get<std::string>(), name));
    return found ? found->value : at::Tensor();
  };
  const auto [weight, bias] = std::pair(part("layer", "weight"), part("layer", "bias"));
  if (!rule.contains("norm")) return {weight, bias};
  const auto mean = part("norm", "running_mean");
  const auto or_else = [&](const at::Tensor& given, int value) {
    return given.defined() ? given : at::full_like(mean, value);
  };
  const auto spread = (part("norm", "running_var") + rule.at("eps").get<double>()).rsqrt();
  const auto gain = or_else(part("norm", "weight"), 1);
  return {(weight.transpose(0, -1) * (gain * spread)).transpose(0, -1).contiguous(),
          (or_else(bias, 0) - mean) * spread * gain + or_else(part("norm", "bias"), 0)};
}

at::Tensor quantized_weight(const at::Tensor& weight, const Model& model, const Json& rule) {
  const auto axis = rule.value("axis", std::int64_t{0});
  const auto rows = weight.transpose(0, axis).reshape({rule.contains("axis") ? weight.size(axis) : 1, -1});
  const auto [scales, zeros] = rule.at("observer").get<std::string>().empty()
                                   ? levels_spanning(rows.amin(1), rows.amax(1), rule)
                                   : observed_levels(model, rule);
  const auto [first, last] = rule.at("levels").get<std::pair<std::int64_t, std::int64_t>>();
  if (rule.contains("axis")) {
    const auto integers = at::quantize_per_channel(weight, scales.to(at::kDouble), zeros, axis, at::kQInt8).int_repr();
    return at::_make_per_channel_quantized_tensor(integers.clamp(first, last), scales.to(at::kDouble), zeros, axis);
  }
  const auto [scale, zero] = std::pair(scales.item<double>(), zeros.item<std::int64_t>());
  const auto integers = at::quantize_per_tensor(weight, scale, zero, at::kQInt8).int_repr();
  return at::_make_per_tensor_quantized_tensor(integers.clamp(first, last), scale, zero);
}

void pack_layer(const Model& model, const Json& rule) {
  const auto [weight, bias] = folded_layer(model, rule);
  std::vector<c10::IValue> stack{quantized_weight(weight, model, rule), bias.defined() ? bias.clone() : c10::IValue()};
  for (const auto& argument : rule.at("arguments"))
    stack.push_back(argument.is_array() ? c10::IValue(argument.get<std::vector<std::int64_t>>())
                                        : argument.get<std::int64_t>());
  const auto packing = std::format("quantized::{}_prepack", rule.at("kernel").get<std::string>());
  c10::Dispatcher::singleton().findSchemaOrThrow(packing.c_str(), "").callBoxed(stack);

  // A packed layer is no weight, so it is set in the module itself, which no other job shares.
  const auto name = rule.at("packed").get<std::string>();
  auto owner = graph::as_loaded(model);
  for (const auto& part : split(parent_name(name), '.')) owner = owner.attr(part).toModule();
  if (owner.hasattr(leaf_name(name))) owner.setattr(leaf_name(name), stack.front());
}

/// The places of the scales among a node's inputs, by the marks that stand there. A zero point follows each.
std::map<std::size_t, double> marks_at(const graph::Node* node, const std::map<double, Json>& rules) {
  std::map<std::size_t, double> marks;
  if (std::string_view(node->kind().toQualString()).find("quantize") == std::string_view::npos) return marks;
  for (std::size_t place = 0; place + 1 < node->inputs().size(); ++place) {
    const auto value = torch::jit::toIValue(node->input(place));
    if (value && value->isDouble() && rules.contains(value->toDouble())) marks[place] = value->toDouble();
  }
  return marks;
}

/// The number of levels is in no checkpoint, but the scales that training has stored give it away.
void require_same_levels(const Model& model, const Json& activations) {
  std::size_t compared = 0;
  Names unlike;
  for (const auto& rule : activations) {
    const auto observer = rule.at("observer").get<std::string>();
    const auto& stored = model.weight(child_name(parent_name(observer), "scale")).value;
    const auto& most = model.weight(child_name(observer, "max_val")).value;
    // It is 1 until training has rounded with it, and has a floor of its own.
    if (stored.numel() != 1 || stored.item<double>() == 1 || stored.item<double>() < 1e-4 || !all_finite(most))
      continue;
    const auto ratio = (stored / observed_levels(model, rule).scales).item<double>();
    ++compared;
    if (ratio < 0.6 || ratio > 1 / 0.6) unlike.push_back(parent_name(observer));
  }
  if (2 * unlike.size() <= compared) return;
  throw Error(
      "the checkpoint was trained with other levels than the model was prepared for, as in " + list_names(unlike, 3),
      "capture the model with the `qconfig` of that training");
}

void convert(Model& model, const Json& rules) {
  require_same_levels(model, rules.at("activations"));
  std::map<double, Json> activations;
  for (const auto& rule : rules.at("activations")) activations[rule.at("marker").get<double>()] = rule;
  std::map<double, LearntLevels> levels;
  std::set<std::string> read;
  for (const auto& method : model.methods()) {
    const auto body = graph::of(model, {.method = method});
    for (const graph::Node* node : graph::nodes(*body)) {
      if (const auto name = graph::attribute_read_by(node)) read.insert(*name);
      for (const auto& [place, mark] : marks_at(node, activations))
        levels[mark] = observed_levels(model, activations[mark]);
    }
  }
  for (const auto& rule : rules.at("layers")) {
    if (read.contains(rule.at("packed").get<std::string>())) pack_layer(model, rule);
  }

  auto weights = model.weights();
  std::erase_if(weights, [&](const Weight& weight) { return !read.contains(weight.name); });
  model.replace_weights(std::move(weights));
  model.rewrite([activations, levels](graph::Graph& graph) {
    for (graph::Node* node : graph::nodes(graph)) {
      const graph::Beside beside(node);
      for (const auto& [place, mark] : marks_at(node, activations)) {
        node->replaceInput(place, graph.insertConstant(levels.at(mark).scales.item<double>()));
        node->replaceInput(place + 1, graph.insertConstant(levels.at(mark).zero_points.item<std::int64_t>()));
      }
    }
  });
}

}  // namespace

void convert_to_int8(Model& model, const std::string& rules, const Context& context) {
  if (rules.empty()) return;
  try {
    const auto parsed = parse_json(rules);
    convert(model, parsed);
    context.info(std::format("converted {} to int8, with the scales that training learnt",
                             count_of(parsed["layers"].size(), "layer")));
  } catch (const Json::exception& error) {
    throw Error(std::format("the model file's capture record is damaged: {}", error.what()), "capture the model again");
  }
}

}  // namespace kiln::load_checkpoint
