
#include <algorithm>

#include <kiln/model/mode.hpp>

#include "model/architecture.hpp"

namespace kiln {
namespace {

using graph::Node;

/// An argument in which a capture baked the mode.
struct ModeFlag {
  const char* argument;
  Mode mode;
};

bool is_positive(const Node* node, const char* argument) {
  const auto value = graph::constant_argument(node, argument);
  return value && value->isDouble() && value->toDouble() > 0;
}

/// The flag of an operator that computes differently in the two modes.
std::optional<ModeFlag> mode_flag(const Node* node) {
  if (!node->kind().is_aten()) return std::nullopt;
  if (is_positive(node, "dropout_p")) return ModeFlag{"dropout_p", Mode::Train};  // Attention has only a rate.
  const auto* statistics = graph::argument(node, "running_mean");
  const bool matters = (statistics && !statistics->mustBeNone()) || is_positive(node, "p") ||
                       is_positive(node, "dropout") || graph::aten_name(node).starts_with("rrelu");
  if (!matters) return std::nullopt;
  for (const auto* name : {"train", "training", "use_input_stats"}) {
    const auto flag = graph::constant_argument(node, name);
    if (flag && flag->isBool()) return ModeFlag{name, flag->toBool() ? Mode::Train : Mode::Eval};
  }
  return std::nullopt;
}

/// `F.dropout(x, training=True)` may be meant for both modes. A dropout layer, like every other flag, follows the mode.
bool may_be_deliberate(const Model& model, const Node* node) {
  return graph::aten_name(node).find("dropout") != std::string_view::npos &&
         model.layer(graph::layer_of(node)).type.find("Dropout") == std::string::npos;
}

bool counts_batches(const Node* node) {
  if (graph::aten_name(node) != "add_" && graph::aten_name(node) != "copy_") return false;
  return leaf_name(graph::attribute_name(node->input(0)).value_or("")) == "num_batches_tracked";
}

using Graphs = std::vector<std::shared_ptr<graph::Graph>>;

Graphs graphs_to_judge(const Model& model, const EntryPoint& entry) {
  return model.has_entry_point(entry) ? Graphs{graph::of(model, entry)} : graph::methods_of(model, entry);
}

std::optional<std::string> find_node(const Model& model, const EntryPoint& entry,
                                     const std::function<bool(const Node*)>& is_wanted) {
  for (const auto& method : graphs_to_judge(model, entry)) {
    for (const Node* node : graph::nodes(*method)) {
      if (is_wanted(node)) return graph::describe(node);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> other_mode_evidence(const Model& model, const EntryPoint& entry, Mode mode) {
  if (model.capture() == Capture::Scripted) return std::nullopt;
  const auto recorded = model.architecture().captured_mode();
  const auto methods = graphs_to_judge(model, entry);
  std::vector<Node*> all;
  for (const auto& method : methods) std::ranges::copy(graph::nodes(*method), std::back_inserter(all));
  const Node* doubtful = nullptr;
  bool has_agreeing_flag = false;
  for (const Node* node : all) {
    const auto flag = mode_flag(node);
    if (!flag) continue;
    if (flag->mode == mode) {
      has_agreeing_flag = true;
    } else if (mode == Mode::Eval ? !may_be_deliberate(model, node) : recorded != mode) {
      return graph::describe(node) + " has its flag baked in";
    } else {
      doubtful = node;
    }
  }
  if (recorded) {
    const bool was_rewritten = model.chosen_mode() == mode;
    if (recorded == mode || was_rewritten) return std::nullopt;
    return "the traced file says so";
  }
  if (doubtful && !has_agreeing_flag) return graph::describe(doubtful) + " has its flag baked in";
  return std::nullopt;
}

std::optional<std::string> unflagged_randomness(const Model& model, const EntryPoint& entry) {
  return find_node(model, entry, [](const Node* node) {
    const auto takes = [&](const char* name) { return graph::argument(node, name) != nullptr; };
    return node->kind().is_aten() && node->isNondeterministic() &&
           std::ranges::none_of(std::array{"train", "training", "dropout_p"}, takes);
  });
}

std::optional<std::string> training_behaviour(Model model, const EntryPoint& entry) {
  model.set_mode(Mode::Eval);
  if (auto evidence = other_mode_evidence(model, entry, Mode::Eval)) return evidence;
  if (model.architecture().captured_mode() != Mode::Train) return std::nullopt;
  const auto trains = [](const Node* node) {
    const auto flag = mode_flag(node);
    return flag && flag->mode == Mode::Train;
  };
  if (const auto flagged = find_node(model, entry, trains)) return *flagged + " has its flag baked in";
  const auto random = unflagged_randomness(model, entry);
  return random ? std::optional(*random + " draws random numbers") : std::nullopt;
}

void rewrite_mode(Model& model, Mode mode) {
  model.rewrite([mode](graph::Graph& graph) {
    for (Node* node : graph::nodes(graph)) {
      if (const auto flag = mode_flag(node); flag && flag->mode != mode) {
        const graph::Beside beside(node);
        const bool is_rate = std::string_view(flag->argument) == "dropout_p";
        graph::set_argument(node, flag->argument,
                            graph.insertConstant(is_rate ? c10::IValue(0.0) : mode == Mode::Train));
      } else if (mode == Mode::Eval && counts_batches(node)) {
        node->output()->replaceAllUsesWith(node->input(0));
        node->destroy();
      }
    }
  });
}

}  // namespace kiln
