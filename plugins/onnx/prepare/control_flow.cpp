// Branches and loops. Those that constants decide are followed; the others become ONNX's If and Loop.
#include <algorithm>
#include <array>
#include <limits>

#include <c10/util/ScopeExit.h>

#include <kiln/onnx/arithmetic.hpp>

#include "prepare/evaluator.hpp"

namespace kiln::onnx {
namespace {

constexpr std::int64_t most_unrolled_steps = 256;
constexpr int most_widenings = 16;

/// The message of a block that raises whatever its operands are.
std::optional<std::string> certain_failure(graph::Block* block) {
  for (graph::Node* node : block->nodes()) {
    if (node->kind() != c10::prim::RaiseException) continue;
    const auto message = torch::jit::toIValue(node->input(0));
    return message && message->isString() ? message->toStringRef() : "the model raises at " + graph::source_of(node);
  }
  return std::nullopt;
}

void add_operands(graph::Block* block, std::vector<graph::Value*>& operands) {
  std::ranges::copy(block->outputs(), std::back_inserter(operands));
  for (graph::Node* node : block->nodes()) {
    std::ranges::copy(node->inputs(), std::back_inserter(operands));
    for (graph::Block* nested : node->blocks()) add_operands(nested, operands);
  }
}

IValue copy_of(const IValue& value) {
  return map_leaves(value, [](const IValue& leaf) { return leaf; });
}

/// The difference that begins with a term of the merged state, if that term has changed again.
const Difference* change_of(const Difference& carried, const Merged& after) {
  const auto found = std::ranges::find_if(after.differences, [&](const Difference& change) {
    return (carried.facts.is_sequence ? sequence_in(change.first) : term_in(change.first)) == carried.merged;
  });
  return found == after.differences.end() ? nullptr : &*found;
}

IValue after_step(const Difference& carried, const Merged& after) {
  if (const auto* change = change_of(carried, after)) return change->second;
  return carried.facts.is_sequence ? from_value(carried.merged->value) : wrap(*carried.merged);
}

/// Whether one step changes only what the loop carries, and keeps it within its declared types and sizes.
bool is_stable(const Merged& before, const Merged& after) {
  std::size_t expected = 0;
  for (const auto& carried : before.differences) {
    const auto* change = change_of(carried, after);
    if (!change) continue;
    const auto holds = [](const Dim& declared, const Dim& actual) {
      return !declared.is_known() || declared == actual;
    };
    if (change->facts.type != carried.facts.type ||
        !std::ranges::equal(*carried.facts.shape, *change->facts.shape, holds))
      return false;
    ++expected;
  }
  return expected == after.differences.size() && !after.has_new_unknowns;
}

/// The values of a state, with its effects put in place.
IValues enter(const Merged& merged, const Values& values, const Effects& effects, Aliases& aliases) {
  for (std::size_t i = 0; i < values.size(); ++i) merged.differences[i].settle(values[i], aliases);
  const auto parts = members_of(merged.state);
  effects.restore(parts[1]);
  return members_of(parts[0]);
}

}  // namespace

void Evaluator::inside(const GraphBuilder::SubgraphPtr& subgraph, const std::function<void()>& work) {
  ++subgraph_depth_;
  const auto leave = c10::make_scope_exit([&, first_cell = aliases_.cells().size()] {
    --subgraph_depth_;
    aliases_.close_from(first_cell);
  });
  builder_.inside(subgraph, work);
}

Effects Evaluator::effects_of(graph::Node* node) {
  auto operands = node->inputs().vec();
  for (graph::Block* block : node->blocks()) add_operands(block, operands);
  std::erase_if(operands, [&](const graph::Value* operand) { return !values_.contains(operand); });
  return {aliases_, values_at(operands)};
}

IValues Evaluator::search_for_problems(graph::Node* node) {
  for (graph::Block* block : node->blocks()) {
    try {
      if (!certain_failure(block)) run_block(block, IValues(block->inputs().size(), unknown()));
    } catch (const Raises&) {
      continue;
    }
  }
  return unknown_results(node);
}

IValues Evaluator::run_if(graph::Node* node, const IValue& condition) {
  if (condition.isBool()) return run_block(node->blocks()[condition.toBool() ? 0 : 1], {});
  if (is_unknown(condition)) return search_for_problems(node);
  const auto holds = to_value(condition);
  const auto path = [&](bool truth) { return run_block(node->blocks()[truth ? 0 : 1], {}); };
  for (const bool truth : {true, false}) {
    const auto message = certain_failure(node->blocks()[truth ? 1 : 0]);
    if (!message) continue;
    builder_.assume(truth ? holds : !holds, *message);
    return path(truth);
  }
  return fork(holds, effects_of(node), path);
}

IValues Evaluator::fork(const Value& condition, const Effects& effects, const std::function<IValues(bool)>& path) {
  if (const auto truth = builder_.known(condition)) return path(*truth);
  const auto before = effects.capture();
  const std::array subgraphs{builder_.new_branch(condition, true), builder_.new_branch(condition, false)};
  std::array<IValues, 2> outputs;
  std::array<IValues, 2> copies;  // A list that a branch changed is changed back before the other one runs.
  std::array<IValue, 2> after;
  for (std::size_t side = 0; side < 2; ++side) {
    const auto known_problems = problems_.size();
    try {
      inside(subgraphs[side], [&] { outputs[side] = path(side == 0); });
    } catch (const Raises& error) {
      problems_.resize(known_problems);
      effects.restore(before);
      // Where the model would raise, so does the file.
      builder_.assume(side == 0 ? !condition : condition, error.what());
      return path(side == 1);
    } catch (const Unsupported&) {
      effects.restore(before);
      throw;
    }
    copies[side] = members_of(copy_of(tuple_of(outputs[side])));
    after[side] = effects.capture();
    effects.restore(before);
  }
  for (std::size_t i = 0; i < outputs[0].size(); ++i) {
    if (outputs[0][i].isSameIdentity(outputs[1][i])) copies[0][i] = copies[1][i] = outputs[0][i];
  }

  const Merged merged(tuple_of({tuple_of(copies[0]), after[0]}), tuple_of({tuple_of(copies[1]), after[1]}),
                      {condition, builder_, aliases_});
  Operation operation{"If", {condition}, {}, merged.differences.size()};
  for (const auto& difference : merged.differences) operation.results.push_back(difference.facts);
  for (std::size_t side = 0; side < 2; ++side) {
    effects.restore(after[side]);
    Values results;
    inside(subgraphs[side], [&] {
      for (const auto& each : merged.differences)
        results.push_back(each.value_of(side == 0 ? each.first : each.second, aliases_));
    });
    builder_.set_outputs(subgraphs[side], results);
  }
  const auto results =
      builder_.add_control_flow(operation, {{"then_branch", subgraphs[0]}, {"else_branch", subgraphs[1]}});
  return enter(merged, results, effects, aliases_);
}

IValues Evaluator::run_loop(graph::Node* node, const IValues& inputs) {
  const auto& steps = inputs[0];
  auto goes_on = inputs[1];
  IValues carried(inputs.begin() + 2, inputs.end());
  const bool is_while = steps.isInt() && steps.toInt() == std::numeric_limits<std::int64_t>::max();
  const bool can_unroll = is_while || (steps.isInt() && steps.toInt() <= most_unrolled_steps);
  for (std::int64_t done = 0;; ++done) {
    if ((goes_on.isBool() && !goes_on.toBool()) || (steps.isInt() && done >= steps.toInt())) return carried;
    if (is_unknown(steps) || is_unknown(goes_on)) return search_for_problems(node);
    if (!can_unroll || !goes_on.isBool() || done == most_unrolled_steps) {
      const auto is_unsettled = [](const IValue& leaf) { return leaf.isNone() || is_open_choice(leaf); };
      const auto rest =
          any_leaf(tuple_of(carried), is_unsettled) ? &Evaluator::run_first_step_apart : &Evaluator::run_dynamic_loop;
      return (this->*rest)(node, to_value(steps) - done, to_value(goes_on), done, carried);
    }
    carried.insert(carried.begin(), done);
    carried = run_block(node->blocks().front(), carried);
    goes_on = carried.front();
    carried.erase(carried.begin());
  }
}

/// ONNX cannot carry None, but a state that starts as None is mostly a tensor from the second step on.
IValues Evaluator::run_first_step_apart(graph::Node* node, const Value& steps, const Value& goes_on, std::int64_t done,
                                        const IValues& carried) {
  return fork(goes_on && steps > 0, effects_of(node), [&](bool has_step) {
    if (!has_step) return carried;
    auto inputs = carried;
    inputs.insert(inputs.begin(), done);
    const auto next = run_block(node->blocks().front(), inputs);
    if (is_unknown(next.front())) return unknown_results(node);
    return run_dynamic_loop(node, steps - 1, to_value(next.front()), done + 1, {next.begin() + 1, next.end()});
  });
}

/// What a loop carries is found by trying: the body is built again until it changes nothing that was taken as fixed.
IValues Evaluator::run_dynamic_loop(graph::Node* node, const Value& steps, const Value& goes_on, std::int64_t done,
                                    const IValues& carried) {
  const auto effects = effects_of(node);
  const auto before = effects.capture();
  const auto initial = tuple_of({tuple_of(carried), before});
  auto pattern = initial;
  for (int tries = 0; tries < most_widenings; ++tries) {
    effects.restore(before);
    const Merged entry(initial, pattern);
    Operation operation{"Loop", {steps, goes_on}, {}, entry.differences.size()};
    for (const auto& difference : entry.differences) {
      operation.inputs.push_back(difference.value_of(difference.first, aliases_));
      operation.results.push_back(difference.facts);
    }

    const auto body = builder_.new_subgraph();
    const auto known_problems = problems_.size();
    Values results;
    inside(body, [&] {
      IValues inputs{from_value(builder_.add_input({.type = Type::Int64, .shape = Shape(), .is_number = true}) + done)};
      builder_.add_input({.type = Type::Bool, .shape = Shape()});
      Values parameters;
      for (const auto& difference : entry.differences) parameters.push_back(builder_.add_input(difference.facts));
      for (const auto& value : enter(entry, parameters, effects, aliases_))
        inputs.push_back(value.isSameIdentity(carried[inputs.size() - 1]) ? value : copy_of(value));
      const auto outputs = run_block(node->blocks().front(), inputs);
      if (problems_.size() > known_problems) return;

      const Merged exit(entry.state, tuple_of({tuple_of({outputs.begin() + 1, outputs.end()}), effects.capture()}));
      if (!is_stable(entry, exit)) {
        pattern = exit.state;
        return;
      }
      results.push_back(to_value(outputs.front()));
      for (const auto& each : entry.differences) results.push_back(each.value_of(after_step(each, exit), aliases_));
    });
    if (problems_.size() > known_problems) return unknown_results(node);
    if (results.empty()) continue;
    builder_.set_outputs(body, results);
    const auto finals = builder_.add_control_flow(operation, {{"body", body}});
    return enter(Merged(initial, pattern), finals, effects, aliases_);
  }
  throw Unsupported("the shapes that it carries do not settle");
}

}  // namespace kiln::onnx
