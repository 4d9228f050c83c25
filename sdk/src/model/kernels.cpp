#include <algorithm>

#include <kiln/graph/kernels.hpp>

namespace kiln::graph {
namespace {

using Kind = KernelCall::Kind;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// Whether a node swaps the two dimensions of a matrix.
bool transposes(const Node* node) {
  const auto name = aten_name(node);
  if (is_one_of(name, {"t", "numpy_T", "mT"})) return true;
  if (name == "transpose") {
    const auto first = constant_argument(node, "dim0");
    const auto second = constant_argument(node, "dim1");
    return first && second && (first->toInt() - second->toInt()) % 2 != 0;
  }
  const auto order = name == "permute" ? constant_ints(node->input(1)) : std::vector<std::optional<std::int64_t>>();
  return order.size() == 2 && order[0] && *order[0] % 2 != 0;
}

class Matcher {
 public:
  Matcher(Node* node, const Model& model) : model_(model), call_{.node = node} {}

  std::optional<KernelCall> match() {
    Node* node = call_.node;
    const auto name = aten_name(node);
    bool matches = false;
    if (name == "linear") matches = linear(node->input(0), node->input(1), 0, node->input(2));
    if (name == "matmul" || name == "mm") matches = linear(node->input(0), node->input(1), 1, nullptr);
    if (name == "addmm" && is_one("alpha") && is_one("beta"))
      matches = linear(node->input(1), node->input(2), 1, node->input(0));
    if (name == "lstm" || name == "gru") matches = recurrent();
    if (is_one_of(name, {"lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"})) matches = cell();
    if (name == "embedding") matches = table(Kind::Embedding);
    if (name == "embedding_bag" || name == "_embedding_bag") matches = table(Kind::EmbeddingBag);
    return matches ? std::optional(call_) : std::nullopt;
  }

 private:
  bool is_one(const char* argument_name) const {
    const auto value = constant_argument(call_.node, argument_name);
    return value && value->toScalar().equal(1);
  }

  Value* uncast(Value* value) {
    Value* plain = before_casts(value);
    call_.has_casts = call_.has_casts || plain != value;
    return plain;
  }

  const Weight* weight_at(Value* value, std::int64_t dimensions) {
    const auto name = attribute_name(uncast(value));
    const Weight* weight = name ? model_.find_weight(*name) : nullptr;
    return weight && weight->value.dim() == dimensions && weight->value.is_floating_point() ? weight : nullptr;
  }

  bool add_matrix(Value* value, std::int64_t output_axis) {
    for (value = uncast(value); transposes(value->node()); value = uncast(value->node()->input(0)))
      output_axis = 1 - output_axis;
    const Weight* weight = weight_at(value, 2);
    if (weight) call_.matrices.push_back({weight->name, output_axis, ""});
    return weight != nullptr;
  }

  /// Whether the last matrix has no bias, or a weight for one.
  bool add_bias(Value* value) {
    if (!value || value->mustBeNone()) return true;
    auto& matrix = call_.matrices.back();
    const Weight* bias = weight_at(value, 1);
    if (bias && bias->value.size(0) == model_.weight(matrix.weight).value.size(matrix.output_axis))
      matrix.bias = bias->name;
    return !matrix.bias.empty();
  }

  bool linear(Value* input, Value* matrix, std::int64_t output_axis, Value* addend) {
    call_.kind = Kind::Linear;
    call_.input = input;
    if (!add_matrix(matrix, output_axis)) return false;
    if (add_bias(addend)) return true;
    call_.addend = addend;
    return addend->type()->cast<c10::TensorType>() != nullptr;
  }

  bool recurrent() {
    call_.kind = Kind::Recurrent;
    call_.input = call_.node->input(0);
    const Node* list = argument(call_.node, "params")->node();
    const auto has_biases = constant_argument(call_.node, "has_biases");
    const auto layers = constant_argument(call_.node, "num_layers");
    const auto both_ways = constant_argument(call_.node, "bidirectional");
    if (list->kind() != c10::prim::ListConstruct || !has_biases || !layers || !both_ways) return false;
    // Each direction of each layer has w_ih, w_hh and perhaps their biases. A projection would add one more.
    const std::size_t stride = has_biases->toBool() ? 4 : 2;
    if (list->inputs().size() != stride * layers->toInt() * (both_ways->toBool() ? 2 : 1)) return false;
    for (std::size_t i = 0; i < list->inputs().size(); ++i) {
      if (i % stride < 2 && !(add_matrix(list->input(i), 0) && add_bias(stride == 4 ? list->input(i + 2) : nullptr)))
        return false;
    }
    return true;
  }

  bool cell() {
    call_.kind = Kind::Cell;
    call_.input = call_.node->input(0);
    const auto add = [&](const char* matrix, const char* bias) {
      return add_matrix(argument(call_.node, matrix), 0) && add_bias(argument(call_.node, bias));
    };
    return add("w_ih", "b_ih") && add("w_hh", "b_hh");
  }

  bool table(Kind kind) {
    call_.kind = kind;
    call_.input = argument(call_.node, "indices");
    const auto is_unused = [](const Value* output) { return !output->hasUses(); };
    return add_matrix(call_.node->input(0), 0) && call_.matrices.back().output_axis == 0 &&
           std::ranges::all_of(call_.node->outputs().slice(1), is_unused);
  }

  const Model& model_;
  KernelCall call_;
};

}  // namespace

std::optional<KernelCall> match_kernel(Node* node, const Model& model) { return Matcher(node, model).match(); }

std::vector<Node*> consumers_of(Value* weight) {
  std::vector<Node*> found;
  for (const auto& use : weight->uses()) {
    Node* user = use.user;
    const bool passes_on =
        user->outputs().size() == 1 && (transposes(user) || user->kind() == c10::prim::ListConstruct ||
                                        before_casts(user->output()) != user->output());
    if (passes_on) std::ranges::copy(consumers_of(user->output()), std::back_inserter(found));
    if (!passes_on && !reads_only_metadata(use)) found.push_back(user);
  }
  return found;
}

}  // namespace kiln::graph
