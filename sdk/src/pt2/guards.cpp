// An exported graph is right only for the sizes and flags that export assumed. These become assertions, written in
// TorchScript because the file states some of them in Python.
#include "pt2/guards.hpp"

#include <algorithm>
#include <array>
#include <format>

#include <c10/util/StringUtil.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/error_report.h>

#include <kiln/error.hpp>

#include "core/pattern.hpp"

namespace kiln::pt2 {
namespace {

struct Guard {
  std::string condition;
  std::string message;
};

std::string variable(std::size_t leaf) { return std::format("leaf{}", leaf); }

class SizeGuards {
 public:
  SizeGuards(const json& ranges, std::vector<Guard>& guards) : ranges_(ranges), guards_(guards) {}

  void add(const Leaf& leaf, const std::string& tensor, const json& sizes) {
    guards_.push_back({std::format("{}.dim() == {}", tensor, sizes.size()),
                       std::format("`{}` must have {}", leaf.name, count_of(sizes.size(), "dimension"))});
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (const auto size = affine_size(sizes[i])) {
        add(*size, std::format("{}.size({})", tensor, i), std::format("dimension {} of `{}`", i, leaf.name));
      }
    }
  }

  void add(const Dimension& size, const std::string& actual, const std::string& name) {
    if (size.axis.empty()) {
      guards_.push_back({std::format("{} == {}", actual, size.offset),
                         std::format("{} was exported with the fixed size {}", name, size.offset)});
      return;
    }
    const auto symbol = std::format("({} - {}) // {}", actual, size.offset, size.scale);
    if (size.scale != 1) {
      guards_.push_back({std::format("({} - {}) % {} == 0", actual, size.offset, size.scale),
                         std::format("{} must be {} more than a multiple of {}", name, size.offset, size.scale)});
    }
    const auto [first, is_new] = symbols_.emplace(size.axis, Guard{symbol, name});
    if (!is_new) {
      guards_.push_back({std::format("{} == {}", symbol, first->second.condition),
                         std::format("{} does not match {}", name, first->second.message)});
      return;
    }
    const json range = ranges_.value(size.axis, json::object());
    const auto bound = [&](const char* key, const char* comparison, const char* words) {
      const auto limit = range[key].get<std::int64_t>();
      guards_.push_back({std::format("{} {} {}", symbol, comparison, limit),
                         std::format("{} was exported for sizes of {} {:.0f}", name, words,
                                     static_cast<double>(limit) * static_cast<double>(size.scale) +
                                         static_cast<double>(size.offset))});
    };
    // Export takes every dynamic size to be at least 2, yet lets 0 and 1 through.
    if (range.value("min_val", json()).is_number_integer() && range["min_val"] > 2) bound("min_val", ">=", "at least");
    if (range.value("max_val", json()).is_number_integer()) bound("max_val", "<=", "at most");
  }

 private:
  const json& ranges_;
  std::vector<Guard>& guards_;
  std::map<std::string, Guard> symbols_;
};

/// Whether a guard only rules out sizes of 1, or memory layouts. Those spare export a case; the graph has none.
bool is_incidental(const std::string& python) {
  constexpr auto plainly = R"([^%]* != 1|1 != [^%]*|2 <= [^%]*|[^%]* >= 2|.*\.(stride|storage_offset)\(.*)";
  // n % (b*n) != 0 and b*n != n both say that b is not 1.
  constexpr auto by_remainder = R"(\(?(.+) % \((?:.+\*\1|\1\*.+)\)\)? != 0)";
  constexpr auto by_product = R"(\(?[^ ]+\*(.+?)\)? != \1|\(?(.+)\*[^ ]+ != \2)";
  const auto has = [&](const char* text) { return python.find(text) != std::string::npos; };
  // Export assumes nothing of an integer argument, or of the difference of two sizes, unless the code asks.
  const bool is_of_tensors = has(".size(") || has(".stride(") || has(".storage_offset(");
  const bool is_of_difference = (has(" - L[") || has("(-1)*L[")) && !has(".stride(") && !has(".storage_offset(");
  return is_of_tensors && !is_of_difference && !has(" or ") &&
         std::ranges::any_of(std::array{plainly, by_remainder, by_product},
                             [&](const char* pattern) { return match_line(pattern, python).has_value(); });
}

std::optional<Guard> from_python(const std::string& python, const std::vector<Leaf>& leaves) {
  if (is_incidental(python)) return std::nullopt;
  Guard guard{python, python};
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    // The members of `*args` are named args_0, args_1 and so on.
    const auto member = match_line(R"((L\['\w+)_(\d+)'\](.*))", leaves[i].python);
    const auto variadic =
        member ? std::format("{}'][{}]{}", member->at(0), member->at(1), member->at(2)) : leaves[i].python;
    for (const auto& spelling : {leaves[i].python, variadic, "L['kwargs']" + leaves[i].python.substr(1),
                                 std::format("L['flat_args'][{}]", i)}) {
      c10::ReplaceAll(guard.condition, spelling, variable(i));
      c10::ReplaceAll(guard.message, spelling, leaves[i].name);
    }
  }
  for (const auto& [from, to] :
       {std::pair{"math.trunc", "int"}, {"torch.sym_", ""}, {"torch._sym_", "torch."}, {"math.", "torch."}}) {
    c10::ReplaceAll(guard.condition, from, to);
  }
  guard.message = "the model was exported only for inputs where " + guard.message;
  return guard;
}

}  // namespace

void insert_guards(graph::Graph& graph, const Program& program, const std::vector<Leaf>& leaves, const Values& values,
                   bool is_whole_model) {
  std::vector<Guard> guards;
  SizeGuards sizes(program.model.at("range_constraints"), guards);
  Names parameters;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    parameters.push_back(variable(i) + ": " + values[i]->type()->annotation_str());
    if (const auto baked = literal_value(leaves[i].argument); baked && !baked->isNone()) {
      const auto message =
          std::format("`{}` was fixed to {} when the model was exported", leaves[i].name, c10::str(*baked));
      insert_assertion(graph, graph::insert(graph, "aten::eq", {values[i], *baked}), message);
    } else if (tag_of(leaves[i].argument) == "as_tensor") {
      sizes.add(leaves[i], variable(i),
                program.graph().at("tensor_values").at(value_name(leaves[i].argument).value()).at("sizes"));
    } else if (tag_of(leaves[i].argument) == "as_sym_int") {
      const json& number = program.graph().at("sym_int_values").at(value_name(leaves[i].argument).value());
      if (const auto size = affine_size(number)) sizes.add(*size, variable(i), std::format("`{}`", leaves[i].name));
    }
  }
  for (const auto& python : is_whole_model ? program.model.value("guards_code", json()) : json()) {
    if (auto guard = from_python(python, leaves)) guards.push_back(std::move(*guard));
  }

  for (const auto& [condition, message] : guards) {
    try {
      const torch::jit::CompilationUnit unit(
          std::format("def holds({}):\n  return {}\n", join(parameters, ", "), condition));
      const auto body = torch::jit::toGraphFunction(unit.get_function("holds")).graph();
      insert_assertion(graph, torch::jit::insertGraph(graph, *body, values).front(), message);
    } catch (const torch::jit::ErrorReport&) {
      throw Error("TorchScript cannot check one of its assumptions: " + message,
                  "export with a named `Dim` for each dynamic axis");
    }
  }
}

}  // namespace kiln::pt2
