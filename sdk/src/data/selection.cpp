// Has a model follow the decisions that another run took.
#include <algorithm>
#include <deque>
#include <format>
#include <limits>
#include <set>

#include <ATen/ATen.h>

#include <kiln/data/selection.hpp>
#include <kiln/graph.hpp>
#include <kiln/graph/decisions.hpp>

namespace kiln {
namespace {

/// Whether a mask picks rows, by itself or once it has been joined with others.
bool picks_rows(const graph::Value* mask) {
  static const std::set<std::string_view> picking{"index", "nonzero", "nonzero_numpy", "argwhere", "masked_select"};
  static const std::set<std::string_view> passing{"__and__", "logical_and", "bitwise_and", "select", "view", "squeeze"};
  return std::ranges::any_of(mask->uses(), [](const torch::jit::Use& use) {
    const auto name = graph::aten_name(use.user);
    if (picking.contains(name) || (name == "where" && use.user->inputs().size() == 1)) return true;
    return (passing.contains(name) || use.user->kind() == c10::prim::ListConstruct) && picks_rows(use.user->output());
  });
}

bool selects_rows(const graph::Node* node) {
  static const std::set<std::string_view> comparisons{"gt", "ge", "greater"};
  if (std::string_view(node->kind().toUnqualString()) == "nms") return true;
  return comparisons.contains(graph::aten_name(node)) && node->input(1)->type()->cast<c10::FloatType>() &&
         picks_rows(node->output());
}

/// A script may hold decisions that this call never comes to, and that a file of the call alone lacks.
Model narrowed_to(const Example& example, const Model& model) {
  Names arguments;
  for (const auto& [name, value] : example.arguments) arguments.push_back(name);
  return model.specialised(example.entry, arguments);
}

bool is_plain_float(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_floating_point() && tensor.layout() == at::kStrided && !tensor.is_nested();
}

/// One decision of a model that follows a transcript.
class Follower {
 public:
  using Compare = std::function<bool(const std::string& name, const at::Tensor& theirs, const at::Tensor& own)>;

  Follower(const graph::Decision& decision, const Transcript::Turns& turns, const Compare& compare,
           const graph::PlaceProbe& place)
      : turns_(turns), compare_(compare) {
    graph::Node* node = decision.node;
    if (!decision.is_order()) {
      name_ = "what goes into " + graph::describe(node);
      const graph::Beside beside(node);
      graph::Value* copy = graph::insert(*node->owningGraph(), "aten::clone", {decision.value});
      node->replaceInputWith(decision.value, copy);
      place(node, copy, [this](const at::Tensor& own) { take_values(own); });
      return;
    }
    name_ = "what is chosen by " + graph::describe(node);
    axis_ = graph::constant_argument(node, "dim").value().toInt();
    graph::Node* after = node->next();
    place(after, node->input(0), [this](const at::Tensor& keys) { keys_ = keys; });
    if (node->outputs().size() == 2) place(after, node->output(0), [this](const at::Tensor& top) { values_ = top; });
    place(after, decision.value, [this](const at::Tensor& own) { take_order(own); });
  }

 private:
  /// A file may compute a value only once, outside the loop that reads it.
  const at::Tensor& next_turn() { return turns_[std::min(turn_++, turns_.size() - 1)]; }

  void take_values(const at::Tensor& own) {
    const auto& theirs = next_turn();
    if (!is_plain_float(own) || !is_plain_float(theirs)) return;
    if (compare_(name_, theirs.to(own.scalar_type()), own.cpu())) own.copy_(theirs);
  }

  /// Another order is as good if it names no element twice, and the elements that it names are as large.
  void take_order(const at::Tensor& own) {
    const auto theirs = next_turn().to(own.device());
    const auto keys = std::exchange(keys_, {});
    if (!is_plain_float(keys) || keys.dim() == 0 || own.numel() == 0) return;
    const auto with_axis = [&](const at::Tensor& indices) {
      return indices.dim() < keys.dim() ? indices.unsqueeze(axis_) : indices;
    };
    if (theirs.sizes() != own.sizes() || !is_choice_among(with_axis(theirs), keys.size(axis_))) {
      compare_(name_, theirs.cpu(), own.cpu());
      return;
    }
    const auto chosen = keys.gather(axis_, with_axis(theirs));
    compare_(name_, chosen.cpu(), keys.gather(axis_, with_axis(own)).cpu());
    own.copy_(theirs);
    if (values_.defined()) values_.copy_(chosen.reshape_as(values_));
  }

  bool is_choice_among(const at::Tensor& indices, std::int64_t count) const {
    const auto rising = std::get<0>(indices.sort(axis_));
    return rising.min().item<std::int64_t>() >= 0 && rising.max().item<std::int64_t>() < count &&
           rising.diff(1, axis_).all().item<bool>();
  }

  const Transcript::Turns& turns_;
  const Compare& compare_;
  std::string name_;
  std::size_t turn_ = 0;
  std::int64_t axis_ = 0;
  at::Tensor keys_;
  at::Tensor values_;
};

}  // namespace

Selection selection_in(const Model& model, const EntryPoint& entry) {
  const auto method = graph::of(model, entry);
  const auto all = graph::nodes(*method);
  if (std::ranges::any_of(all, selects_rows)) return Selection::Rows;
  return std::ranges::count(all, "topk", graph::aten_name) > 0 ? Selection::Ranking : Selection::None;
}

bool finds_nothing(const c10::IValue& outputs) {
  return std::ranges::any_of(flatten(outputs), [](const auto& leaf) {
    return leaf.second.isTensor() && is_plain_float(leaf.second.toTensor()) &&
           !leaf.second.toTensor().any().template item<bool>();
  });
}

Transcript transcript_of(const Model& model, const Example& example) {
  Transcript transcript;
  const auto place_probes = [&](graph::Graph& graph, const graph::PlaceProbe& place) {
    for (const auto& [name, decisions] : graph::decisions_in(graph)) {
      auto& all_turns = transcript.decisions[name];
      all_turns.resize(decisions.size());
      for (std::size_t i = 0; i < decisions.size(); ++i) {
        const auto& decision = decisions[i];
        place(decision.is_order() ? decision.node->next() : decision.node, decision.value,
              [&turns = all_turns[i], is_order = decision.is_order()](const at::Tensor& tensor) {
                if (is_order || is_plain_float(tensor)) turns.push_back(tensor.cpu().clone());
              });
      }
    }
  };
  transcript.outputs = graph::observe(narrowed_to(example, model), example, place_probes);
  return transcript;
}

Distance measure_following(const Transcript& transcript, const Model& model, const Example& example,
                           Closeness closeness) {
  const auto distance_between = [&](const Leaves& theirs, const Leaves& own) {
    return closeness == Closeness::Overall ? measure(theirs, own) : measure_each_value(theirs, own);
  };
  Distance total;
  bool has_compared = false;
  const Follower::Compare compare = [&](const std::string& name, const at::Tensor& theirs, const at::Tensor& own) {
    auto distance = distance_between({{name, theirs}}, {{name, own}});
    if (distance.agreement.value_or(1) < 1)
      distance = {.error = std::numeric_limits<double>::infinity(), .mismatch = name + " is out of range or repeated"};
    has_compared = has_compared || own.numel() > 1;
    total.include(distance);
    return distance.mismatch.empty();
  };

  std::deque<Follower> followers;
  const auto place_probes = [&](graph::Graph& graph, const graph::PlaceProbe& place) {
    for (const auto& [name, decisions] : graph::decisions_in(graph)) {
      const auto theirs = transcript.decisions.find(name);
      if (theirs == transcript.decisions.end() || theirs->second.size() != decisions.size()) continue;
      for (std::size_t i = 0; i < decisions.size(); ++i) {
        if (!theirs->second[i].empty()) followers.emplace_back(decisions[i], theirs->second[i], compare, place);
      }
    }
  };
  const auto outputs = graph::observe(narrowed_to(example, model), example, place_probes);
  total.include(distance_between(flatten(transcript.outputs), flatten(outputs)));
  if (!has_compared && finds_nothing(outputs)) {
    total.include({.error = std::numeric_limits<double>::infinity(),
                   .mismatch = "nothing is detected, and the scores before the threshold cannot be found in it"});
  }
  return total;
}

}  // namespace kiln
