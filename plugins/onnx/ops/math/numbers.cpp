// Python's arithmetic on sizes and other numbers that only the run knows.
#include <algorithm>
#include <numeric>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// Python adds True as 1.
Value arithmetic(const Value& x) { return x.type() == Type::Bool ? cast(x, Type::Int64) : x; }

template <class Function>
Lowering on_two_numbers(Function function) {
  return [=](const Call& call) { return function(arithmetic(call.operand(0)), arithmetic(call.operand(1))); };
}

template <class Function>
Lowering on_one_number(Function function) {
  return [=](const Call& call) { return function(call.operand(0)); };
}

template <class Function>
Lowering over_list(Function function) {
  return [=](const Call& call) {
    const auto items = call.list(call.name_at(0));
    return items.empty() ? Value(0) : std::accumulate(items.begin() + 1, items.end(), items.front(), function);
  };
}

Value lists_are_equal(const Call& call) {
  const auto [a, b] = std::pair(call.list(call.name_at(0)), call.list(call.name_at(1)));
  if (a.size() != b.size()) return false;
  Value are_equal = true;
  for (std::size_t i = 0; i < a.size(); ++i) are_equal = are_equal && a[i] == b[i];
  return are_equal;
}

Argument lower_contains(const Call& call) {
  Value is_found = false;
  for (const auto& item : call.list(call.name_at(0))) is_found = is_found || item == call.operand(1);
  return is_found;
}

/// `&`, `|` and `^` of two flags or two integers.
Lowering on_bits(const char* logical, const char* name) {
  return [=](const Call& call) {
    const auto operands = promoted({call.operand(0), call.operand(1)});
    return emit(operands[0].type() == Type::Bool ? logical : name, operands);
  };
}

}  // namespace

void add_numbers(Table& table) {
  table.add("add.number", on_two_numbers(std::plus()));
  table.add("sub.number", on_two_numbers(std::minus()));
  table.add("mul.number", on_two_numbers(std::multiplies()));
  table.add("div.number", on_two_numbers(std::divides()));
  table.add("floordiv.number",
            on_two_numbers([](const Value& a, const Value& b) { return floor_divide(a, divisor(a, b)); }));
  table.add("remainder.number", on_two_numbers([](const Value& a, const Value& b) { return a % divisor(a, b); }));
  table.add("pow.number", on_two_numbers([](const Value& a, const Value& b) { return pow(floating(a), b); }));
  table.add("prim::max.number", on_two_numbers(maximum));
  table.add("prim::min.number", on_two_numbers(minimum));
  table.add("eq.number", on_two_numbers(std::equal_to()));
  table.add("ne.number", on_two_numbers(std::not_equal_to()));
  table.add("lt.number", on_two_numbers(std::less()));
  table.add("le.number", on_two_numbers(std::less_equal()));
  table.add("gt.number", on_two_numbers(std::greater()));
  table.add("ge.number", on_two_numbers(std::greater_equal()));
  table.add("__and__.number", on_bits("And", "BitwiseAnd"));
  table.add("__or__.number", on_bits("Or", "BitwiseOr"));
  table.add("__xor__.number", on_bits("Xor", "BitwiseXor"));

  table.add("__not__.number", on_one_number(std::logical_not()));
  table.add("neg.number", on_one_number(std::negate()));
  table.add("prim::abs.number prim::abs", on_one_number(abs));
  table.add("floor.number", on_one_number(floor));
  table.add("ceil.number", on_one_number(ceil));
  table.add("round.number", on_one_number([](const Value& x) { return emit("Round", {floating(x)}); }));
  table.add("sqrt.number", on_one_number(sqrt));
  table.add("exp.number", on_one_number(exp));
  table.add("log.number", [](const Call& call) {
    return call.has("b") ? log(call.tensor("a")) / log(call.tensor("b")) : log(call.tensor("a"));
  });

  // The exporter converts a result to the type that the operator declares.
  table.add(
      "Int.number Float.number Bool.number Int.Tensor Float.Tensor Bool.Tensor IntImplicit FloatImplicit "
      "ScalarImplicit item _local_scalar_dense is_nonzero prim::NumToTensor.number",
      on_one_number(std::identity()));

  table.add("__range_length.number", [](const Call& call) {
    return maximum(-floor_divide(call.operand(0) - call.operand(1), call.operand(2)), 0);
  });
  table.add("__derive_index.number",
            [](const Call& call) { return call.operand(1) + call.operand(0) * call.operand(2); });

  table.add("eq.int_list eq.float_list", lists_are_equal);
  table.add("ne.int_list ne.float_list", [](const Call& call) { return !lists_are_equal(call); });
  table.add("__contains__.int_list", lower_contains);
  table.add("prim::max.self_int prim::max.self_float", over_list(maximum));
  table.add("prim::min.self_int prim::min.self_float", over_list(minimum));
  table.add("sum.int sum.float", over_list(std::plus()));
}

}  // namespace kiln::onnx
