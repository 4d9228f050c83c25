#include <algorithm>

#include <ATen/ATen.h>

#include <kiln/data/generation.hpp>

namespace kiln {
namespace {

constexpr std::string_view cache_in = "past_key_values";
constexpr std::string_view cache_out = "present";

/// As batch, heads, tokens and width, with only the first and third dynamic.
bool is_cache_entry(const InputShape& input) {
  const auto& [name, shape] = input;
  return name.starts_with(cache_in) && shape.size() == 4 && shape[1].axis.empty() && shape[3].axis.empty();
}

bool takes_cache(const Example& call) {
  return std::ranges::any_of(call.arguments, [](const auto& each) { return each.first.starts_with(cache_in); });
}

}  // namespace

Role role_of(const Examples& examples) {
  const auto inputs = examples.shapes();
  const auto has = [&](const char* name) { return std::ranges::count(inputs, name, &InputShape::name) > 0; };
  const auto is_ragged = [&](const char* name) {
    const auto found = std::ranges::find(inputs, name, &InputShape::name);
    return found != inputs.end() && found->shape.size() == 2 && !found->shape[1].axis.empty();
  };
  const auto is_supplied = [](const InputShape& input) {
    const Names known{"input_ids", "attention_mask", "position_ids", "encoder_hidden_states", "encoder_attention_mask"};
    return is_cache_entry(input) || std::ranges::count(known, input.name) > 0;
  };
  if (!is_ragged("input_ids") || !std::ranges::all_of(inputs, is_supplied)) return Role::Other;
  const auto grows = [](const InputShape& input) { return is_cache_entry(input) && !input.shape[2].axis.empty(); };
  if (std::ranges::none_of(inputs, grows)) return has("encoder_hidden_states") ? Role::FirstStep : Role::Other;
  if (has("past_key_values.0.encoder.key")) return Role::LaterSteps;
  return is_ragged("attention_mask") && !has("encoder_hidden_states") ? Role::Decoder : Role::Other;
}

void Conversation::add(const at::Tensor& ids, const at::Tensor& mask) {
  auto& whole = values_["attention_mask"];
  const auto own = mask.defined() ? mask.to(at::kLong) : at::ones(ids.sizes(), at::kLong);
  whole = whole.defined() ? at::cat({whole, own}, 1) : own;
  values_["input_ids"] = ids;
  values_["position_ids"] = (whole.cumsum(1) - 1).clamp_min(0).slice(1, whole.size(1) - ids.size(1)).contiguous();
}

Example Conversation::next_call(const Examples& examples) const {
  std::vector<NamedInput> inputs;
  for (const auto& input : examples.shapes()) {
    auto value = values_.contains(input.name) ? values_.at(input.name) : at::Tensor();
    if (!value.defined() && is_cache_entry(input))
      value = at::zeros({rows(), input.shape[1].offset, 0, input.shape[3].offset});
    if (value.defined()) inputs.push_back({input.name, [value](const c10::TypePtr&) { return value; }});
  }
  auto call = examples.with_values(inputs);
  const auto& ids = values_.at("input_ids");
  call.axes = {{"batch", rows()}, {"new", ids.size(1)}, {"past", values_.at("attention_mask").size(1) - ids.size(1)}};
  return call;
}

void Conversation::remember(const Example& call, const c10::IValue& outputs) {
  for (const auto& [label, leaf] : flatten(outputs)) {
    const auto name = output_name(label);
    if (name.starts_with(cache_out)) values_[std::string(cache_in) + name.substr(cache_out.size())] = leaf.toTensor();
    if (name != "last_hidden_state") continue;
    values_["encoder_hidden_states"] = leaf.toTensor();
    if (const auto mask = argument_named(call, "attention_mask"); mask.defined())
      values_["encoder_attention_mask"] = mask;
  }
}

at::Tensor argument_named(const Example& call, const std::string& name) {
  const auto found = std::ranges::find(call.arguments, name, [](const auto& pair) { return pair.first; });
  return found != call.arguments.end() && found->second.isTensor() ? found->second.toTensor() : at::Tensor();
}

at::Tensor output_named(const c10::IValue& outputs, const std::string& name) {
  for (const auto& [label, leaf] : flatten(outputs)) {
    if (leaf.isTensor() && output_name(label) == name) return leaf.toTensor();
  }
  return {};
}

Leaves without_padding(const Example& call, const c10::IValue& outputs) {
  auto leaves = flatten(outputs);
  const auto mask = argument_named(call, "attention_mask");
  if (!mask.defined() || mask.dim() != 2 || mask.all().item<bool>()) return leaves;
  // A decoder's mask also covers its past, for which there are no logits.
  const bool has_past = takes_cache(call);
  if (argument_named(call, "decoder_input_ids").defined()) return leaves;
  for (auto& [label, leaf] : leaves) {
    const auto values = leaf.isTensor() ? leaf.toTensor() : at::Tensor();
    if (!values.defined() || values.dim() < 3 || values.size(0) != mask.size(0)) continue;
    if (has_past ? values.size(-2) > mask.size(1) : values.dim() > 3 || values.size(1) != mask.size(1)) continue;
    const auto is_padding = mask.slice(1, mask.size(1) - values.size(-2)).eq(0).unsqueeze(-1);
    leaf = values.masked_fill(values.dim() == 4 ? is_padding.unsqueeze(1) : is_padding, 0);
  }
  return leaves;
}

Leaves what_a_server_reads(const Example& call, const c10::IValue& outputs) {
  auto leaves = without_padding(call, outputs);
  if (!takes_cache(call) || !output_named(outputs, "logits").defined()) return leaves;
  std::erase_if(leaves, [](const auto& leaf) { return output_name(leaf.first).starts_with(cache_out); });
  for (auto& [label, leaf] : leaves) {
    if (output_name(label) != "logits") continue;
    const auto logits = leaf.toTensor().to(at::kFloat);
    // A token that is ruled out has a huge logit, which is no part of the others' offset.
    constexpr double ruled_out = -1e4;
    leaf = logits - at::nanmean(logits.masked_fill(logits <= ruled_out, NAN), -1, /*keepdim=*/true).nan_to_num();
  }
  return leaves;
}

at::Tensor some_tokens(const Examples& examples, std::int64_t rows, std::int64_t length) {
  const auto own = argument_named(examples.all().front(), "input_ids").flatten();
  // A row starts one further on than the one before it.
  const auto places = at::arange(length) + at::arange(rows).unsqueeze(1);
  return own.index({places.remainder(own.numel())});
}

}  // namespace kiln
