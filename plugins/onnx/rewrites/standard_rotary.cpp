// Turns `x * cos + rotate_half(x) * sin` into one RotaryEmbedding.
#include <algorithm>

#include "rewrites/standard_operator.hpp"

namespace kiln::onnx {
namespace {

/// The operator takes one angle for each pair of elements, so both halves of a table must be proven equal.
bool has_equal_halves(const Value& table, const Graph& graph) {
  const Node* node = graph.producer(table);
  if (!node || !table.facts().shape) return false;
  const auto& inputs = node->inputs;
  if (node->is("Concat"))
    return inputs.size() == 2 && inputs[0].is(inputs[1]) &&
           table.axis(node->attribute<std::int64_t>("axis").value()) == table.rank() - 1;
  if (node->is("Unsqueeze")) return table.extent(-1) > 1 && has_equal_halves(inputs[0], graph);
  if (node->is("If")) {
    const auto place =
        std::ranges::find_if(node->outputs, [&](const Value& each) { return each.is(table); }) - node->outputs.begin();
    return std::ranges::all_of(node->bodies,
                               [&](const Body& side) { return has_equal_halves(side.outputs[place], graph); });
  }
  const bool is_by_element =
      std::ranges::any_of(std::array{"Cast", "Cos", "Identity", "Mul", "Sin"}, [&](auto op) { return node->is(op); });
  return is_by_element &&
         std::ranges::all_of(inputs, [&](const Value& x) { return x.as_double() || has_equal_halves(x, graph); });
}

Value rotary_embedding(const Values& inputs, const Attributes& settings = {}) {
  return with_shape(emit("RotaryEmbedding", inputs, settings), inputs.front().shape());
}

class FuseRotary final : public PatternRewrite {
  Pattern pattern() const override {
    const auto x = any_value("x");
    const auto part = [&](const std::string& name) {
      return op("Slice", {x, any_constant(name + " start"), any_constant(name + " end"), any_constant(name + " axis"),
                          any_constant(name + " step")})
          .named(name);
    };
    return x * any_value("cos") +
           op("Concat", {op("Neg", {part("second")}), part("first")}, {{"axis", 3}}) * any_value("sin");
  }

  bool accepts(const Match& match) const override {
    const auto x = match["x"];
    if (!is_float(x, 4) || !x.extent(1) || !x.extent(3) || x.fixed_extent(3) % 2 != 0) return false;
    const auto half = x.fixed_extent(3) / 2;
    const auto is_half_from = [&](const std::string& name, std::int64_t start) {
      return ints_in(match[name + " start"]) == Ints{start} && ints_in(match[name + " axis"]) == Ints{3} &&
             ints_in(match[name + " step"]) == Ints{1} && match[name].extent(3) == half;
    };
    const auto is_table = [&](const Value& table) {
      return is_float(table, 4) && table.extent(1) == 1 && table.extent(3) == 2 * half &&
             (table.extent(0) == 1 || are_alike(table.shape()[0], x.shape()[0])) &&
             are_alike(table.shape()[2], x.shape()[2]) && has_equal_halves(table, match.graph());
    };
    return is_half_from("first", 0) && is_half_from("second", half) && is_table(match["cos"]) && is_table(match["sin"]);
  }

  Values replacement(const Match& match) const override {
    const auto x = match["x"];
    const auto for_pairs = [&](const Value& table) {
      const auto half = narrow(squeeze(table, {1}), 2, 0, x.fixed_extent(3) / 2);
      return are_alike(half.shape()[0], x.shape()[0]) ? half : expand(half, {x.size(0), x.size(2), half.size(2)});
    };
    return {rotary_embedding({x, for_pairs(match["cos"]), for_pairs(match["sin"])})};
  }
};

/// It can also turn the heads before they are split, as Attention then can take them.
class RotateJoinedHeads final : public PatternRewrite {
  Pattern pattern() const override {
    return op("RotaryEmbedding", {heads_first(any_value("x")), any_value("cos"), any_value("sin")});
  }
  bool accepts(const Match& match) const override {
    return match.root().attributes.empty() && match["x"].extent(2) && match["x"].extent(3);
  }

  Values replacement(const Match& match) const override {
    const auto heads = match["x"].fixed_extent(2);
    const auto joined = with_joined_heads(match["x"], match.graph());
    return {with_split_heads(rotary_embedding({joined, match["cos"], match["sin"]}, {{"num_heads", heads}}), heads)};
  }
};

class StandardRotary final : public StandardOperator {
  std::size_t apply(Graph& graph) const override { return in_steps<FuseRotary, RotateJoinedHeads>(graph); }
};

}  // namespace

KILN_ONNX_REWRITE(StandardRotary, "standard-rotary")

}  // namespace kiln::onnx
