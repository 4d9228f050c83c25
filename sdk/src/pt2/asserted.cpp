#include "pt2/asserted.hpp"

#include <algorithm>
#include <format>

namespace kiln::pt2 {
namespace {

/// Nodes share their operands and a formula does not, so one could grow without bound.
constexpr std::size_t longest_formula = 1000;

/// Follows the arithmetic on sizes through a graph.
class SizeArithmetic {
 public:
  explicit SizeArithmetic(const std::vector<Leaf>& leaves) {
    for (const auto& leaf : leaves) {
      const auto name = value_name(leaf.argument);
      if (name && tag_of(leaf.argument) == "as_tensor") tensors_[*name] = leaf.name;
      if (name && tag_of(leaf.argument) != "as_tensor") numbers_[*name] = Formula::variable(leaf.name);
    }
  }

  void follow(const json& node) {
    const auto name = node.at("outputs").size() == 1 ? value_name(node.at("outputs").at(0)) : std::nullopt;
    if (auto formula = name ? result_of(node) : std::nullopt; formula && formula->text().size() <= longest_formula)
      numbers_[*name] = std::move(*formula);
  }

  std::optional<Formula> formula_of(const json& argument) const {
    if (const auto name = value_name(argument))
      return numbers_.contains(*name) ? std::optional(numbers_.at(*name)) : std::nullopt;
    const auto literal = literal_value(argument).value_or(c10::IValue());
    if (literal.isDouble()) return Formula{.kind = Formula::Kind::Real, .real = literal.toDouble()};
    return literal.isInt() ? std::optional(Formula::of(literal.toInt())) : std::nullopt;
  }

 private:
  std::optional<Formula> result_of(const json& node) const {
    const auto& target = node.at("target").get_ref<const std::string&>();
    const json& inputs = node.at("inputs");
    if (target == "torch.ops.aten.sym_size.int") {
      const auto tensor = tensors_.find(value_name(inputs.at(0).at("arg")).value_or(""));
      const auto dimension = formula_of(inputs.at(1).at("arg"));
      if (tensor == tensors_.end() || !dimension || dimension->kind != Formula::Kind::Integer || dimension->integer < 0)
        return std::nullopt;
      return Formula::variable(std::format("{}.size({})", tensor->second, dimension->integer));
    }
    if (target.starts_with("torch.ops.")) return std::nullopt;
    auto call = Formula::call(operation_of(target), {});
    for (const auto& input : inputs) {
      const auto operand = formula_of(input.at("arg"));
      if (!operand) return std::nullopt;
      call.operands.push_back(*operand);
    }
    return call;
  }

  std::map<std::string, std::string> tensors_;
  std::map<std::string, Formula> numbers_;
};

}  // namespace

std::vector<Asserted> assertions_on_inputs(const std::vector<const json*>& nodes, const std::vector<Leaf>& leaves) {
  std::vector<Asserted> found;
  SizeArithmetic arithmetic(leaves);
  for (const json* node : nodes) {
    if (node->at("target") != "torch.ops.aten._assert_scalar.default") {
      arithmetic.follow(*node);
    } else if (const auto condition = arithmetic.formula_of(node->at("inputs").at(0).at("arg"))) {
      found.push_back({node, *condition, content_of(node->at("inputs").at(1).at("arg"))});
    }
  }
  return found;
}

}  // namespace kiln::pt2
