#include "data/id_tables.hpp"

#include <algorithm>
#include <set>

#include <kiln/graph.hpp>

namespace kiln {
namespace {

/// Follows the elements of one input through a graph, to the tables that they index.
class IdFollower {
 public:
  IdFollower(const Model& model, at::Tensor input) : model_(model), input_(std::move(input)) {}

  const std::optional<std::int64_t>& count() const { return count_; }

  /// Finds the input within an argument.
  void enter(const graph::Value* value, const c10::IValue& content) {
    if (content.isTensor()) {
      if (content.toTensor().is_same(input_)) follow(value, 0);
      return;
    }
    for (const auto& [node, position] : value->uses()) {
      const auto kind = node->kind();
      if (kind == c10::prim::unchecked_cast) {
        enter(node->output(), content);
      } else if (kind == c10::prim::TupleUnpack || kind == c10::prim::ListUnpack) {
        for (std::size_t i = 0; i < node->outputs().size(); ++i)
          enter(node->output(i), member_of(content, static_cast<std::int64_t>(i)));
      } else if ((kind == c10::prim::TupleIndex || kind == c10::aten::__getitem__) && position == 0) {
        if (const auto key = torch::jit::toIValue(node->input(1))) enter(node->output(), member_of(content, *key));
      }
    }
  }

 private:
  static c10::IValue member_of(const c10::IValue& whole, const c10::IValue& key) {
    if (whole.isGenericDict())
      return whole.toGenericDict().contains(key) ? whole.toGenericDict().at(key) : c10::IValue();
    if (!whole.isList() && !whole.isTuple()) return {};
    const auto members = whole.isList() ? whole.toListRef() : whole.toTupleRef().elements().asArrayRef();
    const auto index = key.toInt() < 0 ? key.toInt() + std::ssize(members) : key.toInt();
    return index >= 0 && index < std::ssize(members) ? members[index] : c10::IValue();
  }

  /// `value` holds the input's elements plus `shift`.
  void follow(const graph::Value* value, std::int64_t shift) {
    if (!seen_.insert(value).second) return;
    for (const auto& [node, position] : value->uses()) {
      if (const auto rows = rows_indexed(node, value)) {
        count_ = std::min(count_.value_or(*rows - shift), *rows - shift);
      } else if (node->kind() == c10::prim::Return) {
        const graph::Node* branch = node->owningBlock()->owningNode();
        if (branch && branch->kind() == c10::prim::If) follow(branch->output(position), shift);
      } else if (const auto added = constant_added(node); added && position == 0) {
        follow(node->output(), shift + *added);
      } else if (passes_on(node, position)) {
        for (const graph::Value* output : node->outputs()) follow(output, shift);
      }
    }
  }

  static bool passes_on(const graph::Node* node, std::size_t position) {
    static const std::set<std::string_view> rearranging{
        "__getitem__", "_to_copy",     "alias",       "cat",       "chunk",     "clamp",   "clamp_max", "clamp_min",
        "clone",       "contiguous",   "detach",      "expand",    "expand_as", "flatten", "flip",      "gather",
        "index",       "index_select", "masked_fill", "narrow",    "pad",       "permute", "repeat",    "reshape",
        "roll",        "select",       "slice",       "split",     "squeeze",   "stack",   "t",         "to",
        "transpose",   "unbind",       "unflatten",   "unsqueeze", "view"};
    const auto kind = node->kind();
    if (kind == c10::prim::ListConstruct || kind == c10::prim::ListUnpack || kind == c10::prim::unchecked_cast)
      return true;
    return kind == c10::aten::where ? position > 0 : position == 0 && rearranging.contains(graph::aten_name(node));
  }

  static std::optional<std::int64_t> constant_added(const graph::Node* node) {
    if ((node->kind() != c10::aten::add && node->kind() != c10::aten::sub) || node->inputs().size() < 2)
      return std::nullopt;
    auto number = torch::jit::toIValue(node->input(1)).value_or(c10::IValue());
    if (number.isTensor() && number.toTensor().numel() == 1) number = number.toTensor().item();
    if (!number.isInt()) return std::nullopt;
    return node->kind() == c10::aten::add ? number.toInt() : -number.toInt();
  }

  std::optional<std::int64_t> rows_indexed(const graph::Node* node, const graph::Value* ids) const {
    const auto name = graph::aten_name(node);
    if (name.find("embedding") != std::string_view::npos && graph::argument(node, "indices") == ids)
      return size_of(node->input(0), 0);
    if (name == "index" && node->inputs().size() == 2 && node->input(1) == ids && ids->node()->inputs().size() == 1)
      return size_of(node->input(0), 0);
    if (name != "index_select" && name != "one_hot") return std::nullopt;
    const auto number = torch::jit::constant_as<std::int64_t>(node->input(1));
    if (name == "one_hot") return number > 0 ? number : std::nullopt;
    return number && node->input(2) == ids ? size_of(node->input(0), *number) : std::nullopt;
  }

  std::optional<std::int64_t> size_of(graph::Value* table, std::int64_t dimension) const {
    const auto name = graph::attribute_name(graph::before_casts(table));
    const Weight* weight = name ? model_.find_weight(*name) : nullptr;
    const auto tensor = weight ? weight->value : torch::jit::toIValue(table).value_or(c10::IValue());
    if (tensor.isTensor() && tensor.toTensor().dim() > 0) return tensor.toTensor().size(dimension);
    // A table that is masked or scaled has the rows of the weight that it is made from.
    const bool is_scaled = table->node()->kind() == c10::aten::mul || table->node()->kind() == c10::aten::_weight_norm;
    return is_scaled ? size_of(table->node()->input(0), dimension) : std::nullopt;
  }

  const Model& model_;
  at::Tensor input_;
  std::set<const graph::Value*> seen_;
  std::optional<std::int64_t> count_;
};

}  // namespace

std::optional<std::int64_t> id_count(const Model& model, const Example& example, const at::Tensor& input) {
  const auto method = graph::of(model, example.entry);
  const auto arguments = model.arguments(example);
  IdFollower follower(model, input);
  for (std::size_t i = 0; i < arguments.size(); ++i) follower.enter(method->inputs()[i + 1], arguments[i]);
  return follower.count() > 0 ? follower.count() : std::nullopt;
}

}  // namespace kiln
