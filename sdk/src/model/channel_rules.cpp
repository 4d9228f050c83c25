// How channels pass through the operators between layers.
#include <algorithm>
#include <limits>

#include <ATen/ATen.h>

#include <kiln/model/values.hpp>

#include "model/channel_ledger.hpp"

namespace kiln::channels {
namespace {

bool is_among(const std::string& name, std::string_view names) {
  return std::ranges::count(split(names, ' '), name) > 0;
}

constexpr std::string_view elementwise =
    "relu relu6 hardtanh leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid sigmoid tanh softplus abs neg "
    "exp "
    "log sqrt rsqrt square reciprocal erf sin cos clamp clamp_min clamp_max threshold contiguous clone detach alias to "
    "_to_copy type_as dropout feature_dropout alpha_dropout";

class Rules {
 public:
  Rules(graph::Node* node, Ledger& ledger, std::vector<ChannelMap::Count>& counts)
      : node_(node), ledger_(ledger), counts_(counts), name_(graph::aten_name(node)) {
    if (name_.ends_with('_')) name_.pop_back();
    if (node->kind() == c10::prim::unchecked_cast) name_ = "alias";
  }

  std::optional<Track> follow() {
    if (node_->inputs().empty() || node_->outputs().empty() || !ledger_.glimpse(node_->output(0))) return std::nullopt;
    if (is_among(name_, "add sub rsub mul div pow maximum minimum expand_as")) return combined();
    if (is_among(name_, "cat concat")) return joined();
    if (!ledger_.track(node_->input(0))) return std::nullopt;
    if (name_.find("batch_norm") != std::string::npos || is_among(name_, "instance_norm group_norm prelu"))
      return normalised();
    const auto is_tracked = [&](const graph::Value* value) { return ledger_.track(value) != nullptr; };
    if (name_ != "type_as" && std::ranges::any_of(node_->inputs().slice(1), is_tracked)) return std::nullopt;
    if (is_among(name_, elementwise)) return is_set("train") ? varying(input().axis) : input();
    if (name_.find("pool") != std::string::npos || name_.find("upsample") != std::string::npos) return resampled();
    if (is_among(name_, "pad constant_pad_nd")) return padded();
    if (is_among(name_, "mean sum amax amin")) return reduced();
    if (is_among(name_, "permute transpose slice select")) return rearranged();
    if (is_among(name_, "view reshape _unsafe_view flatten squeeze unsqueeze")) return reshaped();
    return std::nullopt;
  }

 private:
  const Track& input() const { return *ledger_.track(node_->input(0)); }
  const Glimpse& before() const { return *ledger_.glimpse(node_->input(0)); }
  const Glimpse& after() const { return *ledger_.glimpse(node_->output(0)); }

  bool is_set(const char* flag) const {
    return graph::argument(node_, flag) && graph::constant_argument(node_, flag) != c10::IValue(false);
  }

  Track varying(std::int64_t axis) const { return {axis, input().channels, at::zeros_like(input().is_constant)}; }
  Track with_only_zeros_constant(std::int64_t axis) const {
    return {axis, input().channels, ledger_.constants(node_->input(0)) == 0};
  }

  /// The axes that an argument names, counted from the front. Nothing unless all are constant.
  std::optional<std::vector<std::int64_t>> axes_in(const char* argument, std::int64_t rank) const {
    const graph::Value* value = graph::argument(node_, argument);
    const auto one = value ? torch::jit::toIValue(value) : std::nullopt;
    if (one && one->isInt()) return std::vector{c10::maybe_wrap_dim(one->toInt(), rank)};
    if (!value || !value->type()->cast<c10::ListType>()) return std::nullopt;
    std::vector<std::int64_t> axes;
    for (const auto& axis : graph::constant_ints(value)) {
      if (!axis) return std::nullopt;
      axes.push_back(c10::maybe_wrap_dim(*axis, rank));
    }
    return axes.empty() ? std::nullopt : std::optional(axes);
  }

  std::optional<Track> combined() {
    std::optional<Track> result;
    for (const graph::Value* operand : node_->inputs().slice(0, 2)) {
      const Track* own = ledger_.track(operand);
      if (!own || result || own->channels.size() == 1) continue;
      result = {own->axis + after().rank() - ledger_.glimpse(operand)->rank(), own->channels};
    }
    if (!result) return std::nullopt;
    auto are_all_constant = at::ones({std::ssize(result->channels)}, at::kBool);
    auto is_any_zero = ~are_all_constant;
    for (const graph::Value* operand : node_->inputs().slice(0, 2)) {
      const Glimpse* seen = ledger_.glimpse(operand);
      if (!seen && operand->type()->cast<c10::TensorType>()) return std::nullopt;
      const auto axis = seen ? result->axis - after().rank() + seen->rank() : -1;
      const Track* own = ledger_.track(operand);
      if (axis < 0 || seen->sizes[axis] == 1) {
        if (own) ledger_.pin(own->channels, graph::describe(node_) + " spreads them over other channels");
        const bool is_one_number =
            operand->node()->kind() == c10::prim::Constant && (!seen || c10::multiply_integers(seen->sizes) == 1);
        if (!is_one_number) are_all_constant.zero_();
        continue;
      }
      if (!own || own->axis != axis) return std::nullopt;
      ledger_.unite(own->channels, result->channels);
      are_all_constant &= own->is_constant;
      is_any_zero |= ledger_.constants(operand) == 0;
    }
    result->is_constant = name_ == "mul" ? are_all_constant | is_any_zero : are_all_constant;
    return result;
  }

  std::optional<Track> joined() {
    const graph::Node* list = node_->input(0)->node();
    const auto axes = axes_in("dim", after().rank());
    if (list->kind() != c10::prim::ListConstruct || !axes) return std::nullopt;
    Track result{axes->front()};
    std::vector<at::Tensor> are_constant;
    for (const graph::Value* piece : list->inputs()) {
      const Track* own = ledger_.track(piece);
      if (!ledger_.glimpse(piece) || (own && own->axis != result.axis)) return std::nullopt;
      const auto channels = own ? own->channels : ledger_.fresh(ledger_.glimpse(piece)->sizes.at(result.axis));
      if (!own) ledger_.pin(channels, "they come from " + graph::describe(piece->node()));
      std::ranges::copy(channels, std::back_inserter(result.channels));
      are_constant.push_back(own ? own->is_constant : at::zeros({std::ssize(channels)}, at::kBool));
    }
    result.is_constant = at::cat(are_constant);
    const auto is_tracked = [&](const graph::Value* piece) { return ledger_.track(piece) != nullptr; };
    return std::ranges::any_of(list->inputs(), is_tracked) ? std::optional(result) : std::nullopt;
  }

  std::optional<Track> normalised() {
    if (input().axis != 1 || is_set("training")) return std::nullopt;
    auto result = input();
    for (const graph::Value* operand : node_->inputs().slice(1)) {
      const Track* own = ledger_.track(operand);
      const Glimpse* seen = ledger_.glimpse(operand);
      const bool is_for_all = seen && c10::multiply_integers(seen->sizes) == 1;
      if (own) {
        ledger_.unite(own->channels, result.channels);
        result.is_constant = result.is_constant & own->is_constant;
      } else if (!is_for_all && !operand->mustBeNone() && unwrap_optional(operand->type())->cast<c10::TensorType>()) {
        return std::nullopt;
      }
    }
    if (name_ == "group_norm") {
      const auto groups = graph::constant_argument(node_, "num_groups");
      if (!groups) return std::nullopt;
      const std::size_t width = result.channels.size() / groups->toInt();
      Channels firsts;
      for (std::size_t i = 0; i < result.channels.size(); ++i) firsts.push_back(result.channels[i - i % width]);
      ledger_.unite(result.channels, firsts);
      counts_.push_back({.channels = result.channels});
      result = varying(1);
    }
    const graph::Value* gain = graph::argument(node_, "weight");
    if (name_ != "prelu" && ledger_.track(gain))
      result.is_constant = result.is_constant | (ledger_.constants(gain) == 0);
    return result;
  }

  std::optional<Track> resampled() const {
    const auto digit = name_.find_first_of("123");
    const auto spatial = digit == std::string::npos ? 0 : name_[digit] - '0';
    if (spatial == 0 || name_.find("unpool") != std::string::npos || input().axis >= before().rank() - spatial)
      return std::nullopt;
    return name_.starts_with("avg_pool") ? with_only_zeros_constant(input().axis) : input();
  }

  std::optional<Track> padded() const {
    const auto widths = graph::constant_ints(graph::argument(node_, "pad"));
    if (widths.empty() || input().axis >= before().rank() - std::ssize(widths) / 2) return std::nullopt;
    const auto fill = graph::constant_argument(node_, "value");
    const bool fills_zeros = fill && (fill->isNone() || fill->toScalar().equal(0));
    return fills_zeros ? with_only_zeros_constant(input().axis) : varying(input().axis);
  }

  std::optional<Track> reduced() const {
    const auto axes = axes_in("dim", before().rank());
    if (!axes || std::ranges::count(*axes, input().axis) > 0) return std::nullopt;
    const auto dropped = std::ranges::count_if(*axes, [&](auto axis) { return axis < input().axis; });
    const auto axis = input().axis - (after().rank() < before().rank() ? dropped : 0);
    return name_ == "sum" ? with_only_zeros_constant(axis) : Track{axis, input().channels, input().is_constant};
  }

  std::optional<Track> rearranged() const {
    auto result = input();
    const auto axes = axes_in(name_ == "permute" ? "dims" : name_ == "transpose" ? "dim0" : "dim", before().rank());
    if (!axes) return std::nullopt;
    if (name_ == "permute") {
      result.axis = std::ranges::find(*axes, result.axis) - axes->begin();
    } else if (name_ == "transpose") {
      const auto other = axes_in("dim1", before().rank());
      if (!other) return std::nullopt;
      if (result.axis == axes->front() || result.axis == other->front())
        result.axis = axes->front() + other->front() - result.axis;
    } else if (axes->front() == result.axis) {
      return is_whole_slice() ? std::optional(result) : std::nullopt;
    } else if (name_ == "select" && axes->front() < result.axis) {
      --result.axis;
    }
    return result;
  }

  /// A trace spells each `:` of an index so.
  bool is_whole_slice() const {
    const auto is = [&](const char* argument, std::int64_t number) {
      const auto value = graph::constant_argument(node_, argument);
      return value && (value->isNone() || value->toInt() == number);
    };
    return name_ == "slice" && is("start", 0) && is("end", std::numeric_limits<std::int64_t>::max()) && is("step", 1);
  }

  /// The channels may be merged with the axes after them, and so repeat.
  std::optional<Track> reshaped() {
    const auto& sizes = before().sizes;
    const auto count = sizes[input().axis];
    const auto outer = c10::multiply_integers(sizes.begin(), sizes.begin() + input().axis);
    std::int64_t axis = 0;
    for (std::int64_t passed = 1; axis < after().rank(); passed *= after().sizes[axis++]) {
      if (passed == outer && after().sizes[axis] > 1) break;
    }
    if (axis == after().rank() || after().sizes[axis] % count != 0) return std::nullopt;
    const auto repeats = after().sizes[axis] / count;
    Track result{axis, {}, input().is_constant.repeat_interleave(repeats)};
    for (const auto channel : input().channels) result.channels.insert(result.channels.end(), repeats, channel);
    if (is_among(name_, "flatten squeeze unsqueeze")) return result;
    const graph::Value* list = node_->input(1);
    if (!list->type()->cast<c10::ListType>() || std::ssize(graph::constant_ints(list)) != after().rank())
      return std::nullopt;
    counts_.push_back({.axis = axis, .channels = result.channels});
    return result;
  }

  graph::Node* node_;
  Ledger& ledger_;
  std::vector<ChannelMap::Count>& counts_;
  std::string name_;
};

}  // namespace

std::optional<Track> follow(graph::Node* node, Ledger& ledger, std::vector<ChannelMap::Count>& counts) {
  return Rules(node, ledger, counts).follow();
}

}  // namespace kiln::channels
