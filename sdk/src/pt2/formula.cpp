#include "pt2/formula.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>

#include <torch/csrc/jit/frontend/parser.h>

#include <kiln/limits.hpp>
#include <kiln/support/text.hpp>

namespace kiln::pt2 {
namespace {

namespace jit = torch::jit;

struct Infix {
  int token;
  std::string_view operation;
  std::string_view sign;
  int precedence;
};

constexpr std::array infixes{Infix{jit::TK_OR, "or", "or", 1}, Infix{jit::TK_AND, "and", "and", 2},
                             Infix{jit::TK_EQ, "eq", "==", 3}, Infix{jit::TK_NE, "ne", "!=", 3},
                             Infix{'<', "lt", "<", 3},         Infix{jit::TK_LE, "le", "<=", 3},
                             Infix{'>', "gt", ">", 3},         Infix{jit::TK_GE, "ge", ">=", 3},
                             Infix{'+', "add", "+", 4},        Infix{'-', "sub", "-", 4},
                             Infix{'*', "mul", "*", 5},        Infix{'/', "truediv", "/", 5},
                             Infix{'%', "mod", "%", 5},        Infix{jit::TK_FLOOR_DIV, "floordiv", "//", 5}};

const Infix* infix_of(const Formula& formula) {
  const auto* found = std::ranges::find_if(infixes, [&](const Infix& each) { return formula.is(each.operation); });
  return found == infixes.end() ? nullptr : found;
}

/// Reads the syntax tree that TorchScript's parser gives.
class FormulaReader {
 public:
  Formula read(const jit::Expr& tree) {
    descend();
    auto formula = read_node(tree);
    --depth_;
    return formula;
  }

 private:
  void descend() {
    if (++depth_ > limits::nesting) throw limits::exceeded("one of its formulas is nested too deep");
  }

  Formula read_node(const jit::Expr& tree) {
    const auto operand = [&](std::size_t index) { return read(jit::Expr(tree.get()->trees().at(index))); };
    if (const auto* infix = std::ranges::find(infixes, tree.kind(), &Infix::token); infix != infixes.end())
      return Formula::call(std::string(infix->operation), {operand(0), operand(1)});
    switch (tree.kind()) {
      case jit::TK_CONST: return read_number(jit::Const(tree));
      case jit::TK_TRUE: return Formula::call("eq", {Formula::of(0), Formula::of(0)});
      case jit::TK_FALSE: return Formula::call("ne", {Formula::of(0), Formula::of(0)});
      case jit::TK_UNARY_MINUS: return Formula::call("neg", {operand(0)});
      case jit::TK_NOT: return Formula::call("not", {operand(0)});
      case jit::TK_POW: return Formula::call("pow", {operand(0), operand(1)});
      case jit::TK_IF_EXPR: return Formula::call("ite", {operand(0), operand(1), operand(2)});
      case jit::TK_APPLY: return read_call(jit::Apply(tree));
      default: break;
    }
    const auto path = path_of(tree);
    return path == "math.inf" ? Formula{.kind = Formula::Kind::Real, .real = HUGE_VAL} : Formula::variable(path);
  }

  static Formula read_number(const jit::Const& number) {
    return number.isIntegral() ? Formula::of(number.asIntegral())
                               : Formula{.kind = Formula::Kind::Real, .real = number.asFloatingPoint()};
  }

  Formula read_call(const jit::Apply& call) {
    static const std::map<std::string, std::string> from_sympy{
        {"Add", "add"},       {"Mul", "mul"}, {"FloorDiv", "floordiv"}, {"Mod", "mod"},
        {"PythonMod", "mod"}, {"Max", "max"}, {"Min", "min"},           {"Pow", "pow"}};
    const auto function = path_of(call.callee());
    if (call.inputs().empty()) return Formula::variable(function);
    if (function == "Symbol") return Formula::variable(jit::StringLiteral(call.inputs()[0]).text());
    if (function == "Integer") return read(call.inputs()[0]);

    const auto operation = from_sympy.contains(function) ? from_sympy.at(function) : operation_of(function);
    const bool takes_pairs = operation == "add" || operation == "mul" || operation == "max" || operation == "min";
    const auto outer_depth = depth_;
    auto formula = Formula::call(operation, {});
    for (const auto& input : call.inputs()) {
      if (takes_pairs && formula.operands.size() == 2) {
        descend();
        formula = Formula::call(operation, {formula});
      }
      formula.operands.push_back(read(input));
    }
    depth_ = outer_depth;
    return formula;
  }

  std::string path_of(const jit::Expr& tree) {
    descend();
    const auto path = [&]() -> std::string {
      switch (tree.kind()) {
        case jit::TK_VAR: return jit::Var(tree).name().name();
        case jit::TK_STRINGLITERAL: return jit::StringLiteral(tree).text();
        case jit::TK_CONST: return jit::Const(tree).text();
        case jit::TK_APPLY: return path_of(jit::Apply(tree).callee());
        case '.': return path_of(jit::Select(tree).value()) + "." + jit::Select(tree).selector().name();
        default: break;
      }
      const jit::Subscript item(tree);
      // LibTorch's lists check no bounds.
      if (item.subscript_exprs().size() != 1) throw Error("one of its formulas has brackets without exactly one index");
      return path_of(item.value()) + "." + path_of(item.subscript_exprs()[0]);
    }();
    --depth_;
    return path;
  }

  std::size_t depth_ = 0;
};

bool is_of_integers(const Formula& formula) {
  const auto is_it = [&](const char* operation) { return formula.is(operation); };
  if (formula.kind != Formula::Kind::Call) return formula.kind != Formula::Kind::Real;
  return std::ranges::any_of(std::array{"add", "sub", "mul", "floordiv", "mod", "max", "min"}, is_it) &&
         std::ranges::all_of(formula.operands, is_of_integers);
}

/// TorchScript's parser recurses without a limit.
void require_shallow(const std::string& python) {
  std::size_t depth = 0;
  for (const char letter : python) {
    if (letter == ')' || letter == ']') depth -= std::min<std::size_t>(depth, 1);
    if ((letter == '(' || letter == '[') && ++depth > limits::nesting)
      throw limits::exceeded("one of its formulas is nested too deep");
  }
}

}  // namespace

std::string Formula::text() const {
  if (kind == Kind::Integer) return std::to_string(integer);
  if (kind == Kind::Real) return std::format("{:#}", real);
  if (kind == Kind::Variable) return name;
  const Infix* infix = infix_of(*this);
  Names parts;
  for (const auto& operand : operands) {
    const Infix* inner = infix_of(operand);
    const bool binds_less = infix && inner && inner->precedence < infix->precedence + std::ssize(parts);
    parts.push_back(binds_less ? "(" + operand.text() + ")" : operand.text());
  }
  return infix ? std::format("{} {} {}", parts[0], infix->sign, parts[1])
               : std::format("{}({})", name, join(parts, ", "));
}

std::set<std::string> Formula::variables() const {
  std::set<std::string> names;
  if (kind == Kind::Variable) names.insert(name);
  for (const auto& operand : operands) names.merge(operand.variables());
  return names;
}

Formula Formula::with(const std::map<std::string, Formula>& replacements) const {
  if (kind == Kind::Variable && replacements.contains(name)) return replacements.at(name);
  Formula replaced{kind, integer, real, name};
  for (const auto& operand : operands) replaced.operands.push_back(operand.with(replacements));
  return replaced;
}

std::string operation_of(const std::string& function) {
  auto name = leaf_name(function);
  if (const auto prefix = name.find("sym_"); prefix != std::string::npos) name.erase(0, prefix + 4);
  if (name.ends_with('_')) name.pop_back();
  return name;
}

Formula parse_formula(const std::string& python) {
  require_shallow(python);
  try {
    jit::Parser parser(std::make_shared<jit::Source>(python));
    const auto tree = parser.parseExp();
    const auto next = parser.lexer().cur().kind;
    if (next == jit::TK_EOF || next == jit::TK_NEWLINE) return FormulaReader().read(tree);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(std::format("`{}` is no formula of sizes: {}", python, explain(error)));
  }
  throw Error(std::format("`{}` is no formula of sizes", python));
}

std::optional<Formula> parse_size(const std::string& python) {
  try {
    const auto formula = parse_formula(python);
    return is_of_integers(formula) ? std::optional(formula) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace kiln::pt2
