// An exported graph is right only for the sizes and flags that export assumed, and TorchScript would not check them.
#include "pt2/guards.hpp"

#include <algorithm>
#include <format>

#include <torch/csrc/jit/frontend/error_report.h>

#include <kiln/support/error.hpp>

#include "pt2/asserted.hpp"
#include "support/pattern.hpp"

namespace kiln::pt2 {
namespace {

constexpr std::int64_t least_exported_size = 2;
/// How the assertions begin that export adds by itself. Any other was written on purpose, as by `kiln capture`.
constexpr std::string_view exports_own_message = "Runtime assertion failed";

Formula compared(const char* how, Formula left, std::int64_t right) {
  return Formula::call(how, {std::move(left), Formula::of(right)});
}

std::string only_for(const Formula& condition) {
  return "the model was exported only for inputs where " + condition.text();
}

Error cannot_check(const std::string& condition) {
  return Error("TorchScript cannot check one of its assumptions: " + condition,
               "export with a named `Dim` for each dynamic axis");
}

/// Releases differ in how a guard reaches a leaf.
Names paths_to(const Leaf& leaf, std::size_t index) {
  Names paths{"L." + leaf.name, "L." + leaf.python, "L.kwargs." + leaf.python, std::format("L.flat_args.{}", index)};
  // The members of `*args` are named args_0, args_1 and so on.
  if (const auto member = match_line(R"((\w+)_(\d+(?:\..*)?))", leaf.python))
    paths.push_back(std::format("L.{}.{}", member->at(0), member->at(1)));
  return paths;
}

/// A graph gives the same values for any layout in memory, and ONNX has only one.
bool is_of_layout(const std::string& path) {
  return leaf_name(parent_name(path)) == "stride" || leaf_name(path) == "storage_offset";
}

bool has_only(const Formula& formula, const std::map<std::string, Formula>& known) {
  return std::ranges::all_of(formula.variables(), [&](const auto& name) { return known.contains(name); });
}

}  // namespace

Guards::Guards(const Program& program, const CallSpec& call, bool is_whole_model)
    : program_(program), leaves_(leaves_of(call.arguments)) {
  const auto sizes = read_leaves();
  for (const auto& size : sizes) add_size(size);
  std::vector<Formula> stated;
  if (is_whole_model) {
    for (const auto& size : sizes) add_derived_size(size);
    for (const auto& python : program.model.value("guards_code", json())) add_from_python(python, stated);
    add_assertions(call, stated);
  }
  add_ranges(stated);
  for (const auto& condition : stated) add_relaxed(condition);
  std::ranges::stable_sort(guards_, {}, &Guard::kind);
}

std::vector<Guards::Size> Guards::read_leaves() {
  std::vector<Size> sizes;
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    const auto& name = leaves_[i].name;
    const auto& argument = leaves_[i].argument;
    const auto declare = [&](const std::string& in_kiln, const std::string& in_python, Reading reading) {
      readings_[name + in_kiln] = reading;
      for (const auto& path : paths_to(leaves_[i], i))
        from_python_.emplace(path + in_python, Formula::variable(name + in_kiln));
      return Formula::variable(name + in_kiln);
    };
    if (tag_of(argument) != "as_tensor") {
      const auto number = declare("", "", {i});
      if (tag_of(argument) == "as_sym_int" && value_name(argument))
        sizes.push_back({number, "`" + name + "`", &program_.graph().at("sym_int_values").at(*value_name(argument))});
      continue;
    }
    const json& shape = program_.graph().at("tensor_values").at(value_name(argument).value()).at("sizes");
    guards_.push_back({Guard::Kind::Rank,
                       compared("eq", declare(".dim()", ".dim", {i, "aten::dim"}), std::ssize(shape)),
                       std::format("`{}` must have {}", name, count_of(shape.size(), "dimension"))});
    for (std::size_t k = 0; k < shape.size(); ++k) {
      sizes.push_back({declare(std::format(".size({})", k), std::format(".size.{}", k), {i, "aten::size", k}),
                       std::format("dimension {} of `{}`", k, name), &shape[k]});
    }
  }
  return sizes;
}

void Guards::add_size(const Size& size) {
  const auto& [variable, description, recorded] = size;
  const bool is_of_tensor = readings_.at(variable.name).function != nullptr;
  const Range assumed = is_of_tensor ? Range{.least = least_exported_size} : Range();
  const auto affine = affine_size(*recorded);
  if (!affine) {
    assumed_[variable.name] = assumed;
    return;
  }
  const auto& [symbol, scale, offset] = *affine;
  if (symbol.empty()) {
    in_symbols_[variable.name] = Formula::of(offset);
    guards_.push_back({Guard::Kind::FixedSize, compared("eq", variable, offset),
                       std::format("{} was exported with the fixed size {}", description, offset)});
    return;
  }
  const auto scaled = scale == 1 ? Formula::variable(symbol) : compared("mul", Formula::variable(symbol), scale);
  in_symbols_[variable.name] = offset == 0 ? scaled : compared("add", scaled, offset);
  auto solved = offset == 0 ? variable : compared("sub", variable, offset);
  if (scale != 1) {
    guards_.push_back({Guard::Kind::Size, compared("eq", compared("mod", solved, scale), 0),
                       std::format("{} must be {} more than a multiple of {}", description, offset, scale)});
    solved = compared("floordiv", solved, scale);
  }
  if (is_of_tensor || !assumed_.contains(symbol)) assumed_[symbol] = assumed;
  checked_.try_emplace(symbol, is_of_tensor && scale == 1 && offset == 0 ? Range{.least = 0} : Range());
  first_sizes_.try_emplace(symbol, description, *affine);
  if (const auto [first, is_new] = in_variables_.emplace(symbol, solved); !is_new) {
    guards_.push_back({Guard::Kind::Size, Formula::call("eq", {solved, first->second}),
                       std::format("{} does not match {}", description, first_sizes_.at(symbol).first)});
  }
}

/// A size such as `past + new`, which export has expressed by others.
void Guards::add_derived_size(const Size& size) {
  if (in_symbols_.contains(size.variable.name)) return;
  const auto formula = parse_size(content_of(*size.recorded).at("expr_str"));
  if (!formula || !has_only(*formula, in_variables_)) return;
  in_symbols_[size.variable.name] = *formula;
  const auto condition = Formula::call("eq", {size.variable, formula->with(in_variables_)});
  guards_.push_back({Guard::Kind::Size, condition, only_for(condition)});
}

void Guards::add_from_python(const std::string& python, std::vector<Formula>& stated) const {
  const auto formula = parse_formula(python);
  if (std::ranges::any_of(formula.variables(), is_of_layout)) return;
  if (!has_only(formula, from_python_)) throw cannot_check(python);
  stated.push_back(formula.with(from_python_));
}

void Guards::add_assertions(const CallSpec& call, std::vector<Formula>& stated) {
  for (auto& [node, condition, message] : assertions_on_inputs(call.nodes, leaves_)) {
    assertions_.insert(node);
    if (message.starts_with(exports_own_message)) {
      stated.push_back(std::move(condition));
    } else {
      guards_.push_back({Guard::Kind::Written, std::move(condition), std::move(message)});
    }
  }
}

void Guards::add_ranges(const std::vector<Formula>& stated) {
  // Export carries its assumption from one size to another: `past + new <= total` gives `total >= 4`.
  std::vector<Formula> relations;
  for (const auto& [variable, size] : in_symbols_) {
    if (readings_.at(variable).function && !size.variables().empty())
      relations.push_back(compared("ge", size, least_exported_size));
  }
  for (const auto& condition : stated) {
    auto relation = condition.with(in_symbols_);
    if (relation.variables().size() > 1) relations.push_back(std::move(relation));
  }

  for (const auto& [python, range] : program_.model.at("range_constraints").items()) {
    const auto size = parse_size(python);
    if (!size || !has_only(*size, in_variables_)) continue;
    for (const bool is_least : {true, false}) {
      const json limit = range.value(is_least ? "min_val" : "max_val", json());
      if (!limit.is_number_integer()) continue;
      const auto bound = compared(is_least ? "ge" : "le", *size, limit);
      const auto gives_it = [&](const Formula& relation) { return follows_from(bound, relation, assumed_); };
      if (!is_least || std::ranges::none_of(relations, gives_it)) add_bound(bound);
    }
  }
}

void Guards::add_bound(const Formula& bound) {
  const auto& symbol = bound.operands[0];
  if (symbol.kind != Formula::Kind::Variable) {
    add_relaxed(bound);
  } else if (left_to_check(bound, assumed_)) {
    const auto limit = static_cast<double>(bound.operands[1].integer);
    (bound.is("ge") ? checked_[symbol.name].least : checked_[symbol.name].most) = limit;
    const auto& [description, size] = first_sizes_.at(symbol.name);
    guards_.push_back({Guard::Kind::Size, bound.with(in_variables_),
                       std::format("{} was exported for sizes of {} {:.0f}", description,
                                   bound.is("ge") == (size.scale > 0) ? "at least" : "at most",
                                   limit * static_cast<double>(size.scale) + static_cast<double>(size.offset))});
  }
}

void Guards::add_relaxed(const Formula& stated) {
  // The two kinds of range stay apart: `n >= 2` with a checked `n <= 3` would prove `n // 2 == 1`, and let 1 through.
  const auto relaxed = left_to_check(stated.with(in_symbols_), assumed_);
  if (!relaxed || !left_to_check(*relaxed, checked_)) return;
  const auto condition = relaxed->with(in_variables_);
  const auto message = only_for(condition);
  if (std::ranges::count(guards_, message, &Guard::message) == 0)
    guards_.push_back({Guard::Kind::Size, condition, message});
}

Value* Guards::insert(graph::Graph& graph, const Formula& formula, const Values& values) const {
  if (formula.kind == Formula::Kind::Integer) return graph.insertConstant(formula.integer);
  if (formula.kind == Formula::Kind::Real) return graph.insertConstant(formula.real);
  if (formula.kind == Formula::Kind::Variable) {
    const auto& [leaf, function, dimension] = readings_.at(formula.name);
    if (!function) return values[leaf];
    return dimension ? graph::insert(graph, function, {values[leaf], *dimension})
                     : graph::insert(graph, function, {values[leaf]});
  }
  Values operands;
  for (const auto& operand : formula.operands) operands.push_back(insert(graph, operand, values));
  return insert_size_operator(graph, formula.name, operands);
}

void Guards::insert(graph::Graph& graph, const Values& values) const {
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    const auto baked = literal_value(leaves_[i].argument);
    if (!baked || values[i]->mustBeNone()) continue;
    insert_assertion(
        graph, graph::insert(graph, baked->isNone() ? "aten::__is__" : "aten::eq", {values[i], *baked}),
        std::format("`{}` was fixed to {} when the model was exported", leaves_[i].name, c10::str(*baked)));
  }
  for (const auto& [kind, condition, message] : guards_) {
    try {
      insert_assertion(graph, insert(graph, condition, values), message);
    } catch (const torch::jit::ErrorReport&) {
      throw cannot_check(condition.text());
    }
  }
}

}  // namespace kiln::pt2
