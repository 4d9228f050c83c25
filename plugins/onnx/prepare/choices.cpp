// Values whose form depends on a branch that only the run decides. An operator that must know the form is lowered on
// each side of that branch, until the results are alike again.
#include <algorithm>
#include <format>

#include <kiln/onnx/arithmetic.hpp>

#include "prepare/evaluator.hpp"

namespace kiln::onnx {
namespace {

/// The choices among some values, those with no value of their own first.
IValues choices_among(const IValue& values) {
  IValues choices;
  any_leaf(values, [&](const IValue& leaf) {
    if (choice_in(leaf)) choices.push_back(leaf);
    return false;
  });
  std::ranges::stable_partition(choices, is_open_choice);
  return choices;
}

bool is_tensor_of_some_rank(const IValue& value) {
  if (is_open_choice(value))
    return is_tensor_of_some_rank(choice_in(value)->yes) && is_tensor_of_some_rank(choice_in(value)->no);
  return term_in(value) && term_in(value)->value.exists() && !term_in(value)->value.facts().is_number;
}

Value with_most_dimensions(const IValue& tensor) {
  if (!is_open_choice(tensor)) return to_value(tensor);
  return std::ranges::max(with_most_dimensions(choice_in(tensor)->yes), with_most_dimensions(choice_in(tensor)->no), {},
                          &Value::rank);
}

/// Arithmetic on the constants that one condition chooses between gives another choice between constants.
bool folds_on_each_side(const graph::Node* node, const IValues& inputs, const IValue& condition) {
  const auto is_number = [](const graph::Value* value) {
    return value->type()->isSubtypeOf(*c10::NumberType::get()) || value->type()->cast<c10::BoolType>();
  };
  const auto is_constant_on_each_side = [&](const IValue& input) {
    const auto* choice = choice_in(input);
    return choice ? are_same(choice->condition, condition) && !term_in(choice->yes) && !term_in(choice->no)
                  : !term_in(input);
  };
  return node->kind().is_aten() && std::ranges::all_of(node->inputs(), is_number) &&
         std::ranges::all_of(node->outputs(), is_number) && std::ranges::all_of(inputs, is_constant_on_each_side);
}

}  // namespace

IValue Evaluator::resolved(const IValue& value) const {
  const auto* choice = choice_in(value);
  const auto truth = choice ? builder_.known(to_value(choice->condition)) : std::nullopt;
  return truth ? resolved(*truth ? choice->yes : choice->no) : value;
}

IValue Evaluator::all_resolved(const IValue& value) const {
  return map_leaves(value, [&](const IValue& leaf) {
    const auto side = resolved(leaf);
    return side.isSameIdentity(leaf) || !term_in(leaf) ? leaf : all_resolved(side);
  });
}

IValues Evaluator::run_choosing(graph::Node* node, const IValues& inputs) {
  const auto chosen = std::ranges::find_if(inputs, choice_in);
  if (chosen != inputs.end() && folds_on_each_side(node, inputs, choice_in(*chosen)->condition))
    return run_on_each_side(node, to_value(choice_in(*chosen)->condition), false);
  try {
    return run_straight(node, inputs);
  } catch (const Undecided& question) {
    if (!node->schema().is_mutable()) return run_on_each_side(node, question.condition, false);
    builder_.assume(!question.condition, graph::describe(node) + " would change the rank of its tensor in place");
    return run_choosing(node, inputs);
  } catch (const Unsupported&) {
    const auto choices = choices_among(all_resolved(tuple_of(inputs)));
    if (choices.empty()) throw;
    return run_on_each_side(node, to_value(choice_in(choices.front())->condition),
                            is_tensor_of_some_rank(choices.front()));
  }
}

/// An operator that is written for one rank mostly fails on another in PyTorch too, so that side may be ruled out.
IValues Evaluator::run_on_each_side(graph::Node* node, const Value& condition, bool may_be_ruled_out) {
  std::optional<bool> ruled_out;
  return fork(condition, effects_of(node), [&](bool truth) {
    try {
      return run_choosing(node, values_at(node->inputs()));
    } catch (const Unsupported& error) {
      if (!may_be_ruled_out || ruled_out == !truth) throw;
      ruled_out = truth;
      throw Raises(std::format("{} fails on the rank that its operand has: {}", graph::describe(node), error.what()));
    }
  });
}

/// An output alone may have a rank that depends on the run. It is declared with the most dimensions that it can have.
IValue Evaluator::as_output(const IValue& leaf) {
  if (!is_open_choice(leaf)) return leaf;
  if (!is_tensor_of_some_rank(leaf)) throw Unsupported(term_in(leaf)->why_unreadable);
  const auto parts = elements_and_sizes(leaf);
  const auto usual = with_most_dimensions(leaf);
  const auto literal_zeros = builder_.opset() < 14 ? Attributes() : Attributes{{"allowzero", 1}};
  const Operation reshaping{"Reshape", {to_value(parts[0]), to_value(parts[1])},        literal_zeros, 1,
                            "",        {{.type = usual.type(), .shape = usual.shape()}}};
  return from_value(builder_.add(reshaping).front());
}

IValues Evaluator::elements_and_sizes(const IValue& tensor) {
  const auto side = resolved(tensor);
  if (const auto* choice = choice_in(side))
    return fork(to_value(choice->condition), Effects(aliases_, {}), [&](bool) { return elements_and_sizes(side); });
  const auto x = to_value(aliases_.read(side));
  return {from_value(flatten(x)), from_value(vector_of(x.sizes()))};
}

}  // namespace kiln::onnx
