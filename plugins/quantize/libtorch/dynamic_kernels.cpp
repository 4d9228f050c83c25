// Dynamic quantization as the `quantized::` operators, which are deprecated upstream.
#include "libtorch/dynamic_kernels.hpp"

#include <algorithm>
#include <format>

#include <ATen/core/dispatch/Dispatcher.h>

#include <kiln/graph/autocast.hpp>
#include <kiln/graph/kernels.hpp>
#include <kiln/parallel.hpp>

#include "libtorch/plain_linear.hpp"

namespace kiln::quantize {
namespace {

using graph::insert;
using graph::KernelCall;
using graph::Value;
using Kind = Scheme::Kind;
using Values = std::vector<Value*>;

class Lowering {
 public:
  Lowering(KernelCall call, const Model& model, graph::Attributes& packed)
      : call_(std::move(call)), model_(model), packed_(packed), graph_(*call_.node->owningGraph()) {}

  void run() {
    use_engine_of(scheme());
    const graph::Beside beside(call_.node);
    const auto results = compute();
    for (std::size_t i = 0; i < results.size(); ++i) call_.node->output(i)->replaceAllUsesWith(restored(results[i]));
    call_.node->destroy();
  }

  /// A matrix that is used in several ways has a packed form for each.
  std::string packed_name(std::size_t index) const {
    const auto& matrix = call_.matrices[index];
    const auto name = matrix.weight + "_packed" + (matrix.output_axis == 0 ? "" : "_t");
    if (matrix.bias.empty()) return name;
    const auto bias = is_within(matrix.bias, parent_name(matrix.weight)) ? leaf_name(matrix.bias) : matrix.bias;
    return name + "_" + join(split(bias, '.'), "_");
  }

  PlainLinear plain_matrix(std::size_t index) const {
    const Weight& matrix = weight(index);
    const Scheme& how = *scheme_of(matrix);
    const auto values = part_of(matrix, "values").transpose(0, call_.matrices[index].output_axis).contiguous();
    if (how.kind == Kind::Float16) return {values.to(at::kFloat), bias(index), how};
    const auto scales = part_of(matrix, "scale").flatten().to(at::kDouble);
    const auto tensor = how.kind == Kind::Int8 ? at::_make_per_tensor_quantized_tensor(values, scales.item<double>(), 0)
                                               : at::_make_per_channel_quantized_tensor(
                                                     values, scales, at::zeros_like(scales, at::kLong), 0);
    return {tensor, bias(index), how};
  }

  c10::IValue pack_matrix(std::size_t index) const { return plain_matrix(index).packed(); }

  const Scheme& scheme() const { return *scheme_of(weight()); }

 private:
  const Weight& weight(std::size_t index = 0) const { return model_.weight(call_.matrices[index].weight); }
  Value* argument(const char* name) const { return graph::argument(call_.node, name); }
  bool is_table() const {
    return call_.kind == KernelCall::Kind::Embedding || call_.kind == KernelCall::Kind::EmbeddingBag;
  }

  // The kernels take and give float32, whatever the graph around them computes in.
  bool is_mixed() const { return call_.has_casts || weight().value.scalar_type() != at::kFloat; }
  Value* full(Value* value) const { return is_mixed() ? graph::insert_cast(value, at::kFloat) : value; }
  Value* restored(Value* result) const {
    if (!is_mixed()) return result;
    return is_table() ? insert(graph_, "aten::to", {result, weight().value.scalar_type()})
                      : insert(graph_, "aten::type_as", {result, call_.input});
  }

  Values compute() {
    switch (call_.kind) {
      case KernelCall::Kind::Linear: return {linear()};
      case KernelCall::Kind::Recurrent: return recurrent();
      case KernelCall::Kind::Cell: return cell();
      case KernelCall::Kind::Embedding: return {embedding()};
      case KernelCall::Kind::EmbeddingBag: break;
    }
    return {embedding_bag()};
  }

  at::Tensor bias(std::size_t index) const {
    const auto& matrix = call_.matrices[index];
    return matrix.bias.empty() ? at::zeros({weight(index).value.size(matrix.output_axis)})
                               : model_.weight(matrix.bias).effective().to(at::kFloat).contiguous();
  }

  /// Reads the packed form of a matrix, made on first use.
  Value* read_packed(std::size_t index, const std::function<c10::IValue()>& pack) {
    const auto name = packed_name(index);
    if (!packed_.contains(name)) packed_[name] = pack();
    return graph::insert_attribute(graph_, name, packed_[name].type());
  }

  Value* read_matrix(std::size_t index) {
    return read_packed(index, [&] { return pack_matrix(index); });
  }

  Value* read_part(const char* part) {
    const auto name = std::format("{}_{}", weight().name, part);
    packed_[name] = part_of(weight(), part);
    return graph::insert_attribute(graph_, name);
  }

  Value* linear() {
    Value* input = full(call_.input);
    if (scheme().input_scale.defined()) input = insert(graph_, "aten::mul", {input, read_part("input_scale")});
    Value* product = scheme().input_levels ? product_on_fixed_levels(input) : product_with(input);
    return call_.addend ? insert(graph_, "aten::add", {product, call_.addend}) : product;
  }

  Value* product_with(Value* input) {
    // The kernel needs two dimensions at least.
    Value* rows = insert(graph_, "aten::unsqueeze", {input, 0});
    // Sums of pairs must not saturate on a CPU without VNNI. Unless the weights see to that, activations get 7 bits.
    const bool reduces_range = scheme().kind != Kind::Smoothed;
    Value* product = scheme().kind == Kind::Float16
                         ? insert(graph_, "quantized::linear_dynamic_fp16", {rows, read_matrix(0)})
                         : insert(graph_, "quantized::linear_dynamic", {rows, read_matrix(0), reduces_range});
    return insert(graph_, "aten::squeeze", {product, 0});
  }

  /// Of the kernels that every engine has, only the dynamic one gives floats. It finds the fixed levels by itself, if
  /// the input stays between their ends, and has two more rows that hold those.
  Value* product_on_fixed_levels(Value* input) {
    const auto axis = call_.matrices.front().output_axis;
    const auto [outputs, inputs] = std::pair(weight().value.size(axis), weight().value.size(1 - axis));
    const auto ends = part_of(weight(), "input_ends");
    Value* within = insert(graph_, "aten::clamp", {input, ends[0].item<double>(), ends[1].item<double>()});
    Value* rows = insert(graph_, "aten::reshape", {within, c10::IValue(std::vector<std::int64_t>{-1, inputs})});
    Value* more =
        insert(graph_, "aten::expand", {read_part("input_ends"), c10::IValue(std::vector<std::int64_t>{2, inputs})});
    Value* all = insert(graph_, "aten::cat",
                        {graph_.insertNode(graph_.createList(c10::TensorType::get(), {rows, more}))->output()});
    Value* product = insert(graph_, "aten::slice", {product_with(all), 0, 0, -2});
    Value* leading = insert(graph_, "aten::slice", {insert(graph_, "aten::size", {input}), 0, -1});
    return insert(graph_, "aten::reshape",
                  {product, insert(graph_, "aten::add", {leading, c10::IValue(std::vector{outputs})})});
  }

  Values recurrent() {
    Values cells;
    for (std::size_t i = 0; i < call_.matrices.size(); i += 2) {
      cells.push_back(read_packed(i, [&] {
        return scheme().kind == Kind::Float16
                   ? call_operator("quantized::make_quantized_cell_params_fp16", {pack_matrix(i), pack_matrix(i + 1)})
                   : call_operator("quantized::make_quantized_cell_params_dynamic",
                                   {pack_matrix(i), pack_matrix(i + 1), bias(i), bias(i + 1), true});
      }));
    }
    graph::set_argument(call_.node, "has_biases", graph_.insertConstant(true));  // They are zeros if it had none.
    std::vector<torch::jit::NamedValue> arguments;
    for (Value* input : call_.node->inputs()) {
      arguments.emplace_back(input == argument("params")
                                 ? graph_.insertNode(graph_.createList(cells.front()->type(), cells))->output()
                                 : full(input));
    }
    if (graph::aten_name(call_.node) == "gru") return unpacked(insert(graph_, "aten::quantized_gru", arguments));
    const auto dtype = scheme().kind == Kind::Float16 ? at::kHalf : at::kQInt8;
    return unpacked(insert(graph_, "aten::quantized_lstm", arguments,
                           {{"dtype", c10::IValue(dtype)}, {"use_dynamic", c10::IValue(true)}}));
  }

  Values cell() {
    const auto name = std::format("quantized::quantized_{}_dynamic", graph::aten_name(call_.node));
    return unpacked(insert(graph_, name.c_str(),
                           {full(call_.input), full(argument("hx")), read_matrix(0), read_matrix(1),
                            c10::IValue(bias(0)), c10::IValue(bias(1))}));
  }

  static Values unpacked(Value* result) {
    return result->type()->cast<c10::TupleType>() ? torch::jit::createTupleUnpack(result).vec() : Values{result};
  }

  Value* read_table() {
    return read_packed(0, [&] {
      const auto table = at::_make_per_channel_quantized_tensor(part_of(weight(), "values").contiguous(),
                                                                part_of(weight(), "scale").flatten(),
                                                                part_of(weight(), "zero_point").flatten(), 0);
      return call_operator("quantized::embedding_bag_prepack", {table});
    });
  }

  Value* rows_of(Value* indices) {
    return insert(graph_, "quantized::embedding_byte",
                  {read_table(), insert(graph_, "aten::contiguous", {insert(graph_, "aten::flatten", {indices})})});
  }

  Value* embedding() {
    if (scheme().kind == Kind::Smoothed) {
      Value* scales = insert(graph_, "aten::unsqueeze", {read_part("scale"), 1});
      return insert(graph_, "aten::mul",
                    {insert(graph_, "aten::embedding", {read_part("values"), call_.input}),
                     insert(graph_, "aten::embedding", {scales, call_.input})});
    }
    Value* width =
        graph_.insertNode(graph_.createList(c10::IntType::get(), {graph_.insertConstant(weight().value.size(1))}))
            ->output();
    return insert(
        graph_, "aten::reshape",
        {rows_of(call_.input), insert(graph_, "aten::add", {insert(graph_, "aten::size", {call_.input}), width})});
  }

  /// LibTorch's quantized bag always sums, whatever its mode says. So this looks the rows up, and bags those in float.
  Value* embedding_bag() {
    Value* rows = rows_of(call_.input);
    Value* indices = insert(graph_, "aten::flatten", {call_.input});
    Value* places = insert(graph_, "aten::type_as",
                           {insert(graph_, "aten::arange", {insert(graph_, "aten::numel", {indices})}), indices});
    graph::Node* bag = graph_.insertNode(graph_.createClone(call_.node, [](Value* value) { return value; }));
    const graph::Beside beside(bag);
    if (const auto padding = graph::constant_argument(bag, "padding_idx");
        padding && padding->isInt() && padding->toInt() >= 0) {
      // Every padding index goes to one added row in front, which the bag then skips.
      places = insert(graph_, "aten::masked_fill",
                      {insert(graph_, "aten::add", {places, 1}), insert(graph_, "aten::eq", {indices, *padding}), 0});
      rows = insert(graph_, "aten::constant_pad_nd", {rows, c10::IValue(std::vector<std::int64_t>{0, 0, 1, 0})});
      graph::set_argument(bag, "padding_idx", graph_.insertConstant(0));
    }
    graph::set_argument(bag, "weight", rows);
    graph::set_argument(bag, "indices", insert(graph_, "aten::reshape_as", {places, call_.input}));
    graph::set_argument(bag, "per_sample_weights", full(argument("per_sample_weights")));
    return bag->output(0);
  }

  KernelCall call_;
  const Model& model_;
  graph::Attributes& packed_;
  graph::Graph& graph_;
};

std::optional<KernelCall> quantized_call(graph::Node* node, const Model& model) {
  auto call = graph::match_kernel(node, model);
  if (!call) return std::nullopt;
  const bool is_table = call->kind == KernelCall::Kind::Embedding || call->kind == KernelCall::Kind::EmbeddingBag;
  const auto fits = [&](const KernelCall::Matrix& matrix) {
    const Scheme* scheme = scheme_of(model.weight(matrix.weight));
    if (scheme && scheme->kind == Kind::Smoothed && call->kind == KernelCall::Kind::Embedding)
      return scheme->channel_axis == 0 && !scheme->input_scale.defined();
    if (!scheme || scheme->is_static() || is_table != (scheme->kind == Kind::UInt8Rows)) return false;
    const bool has_channels = scheme->kind == Kind::Int8PerChannel || scheme->kind == Kind::Smoothed;
    return !has_channels || scheme->channel_axis == matrix.output_axis;
  };
  return std::ranges::all_of(call->matrices, fits) ? call : std::nullopt;
}

/// Packing takes one core for each matrix, so this packs ahead of the lowering, on all of them.
void pack_linear_layers(graph::Graph& graph, const Model& model, graph::Purpose purpose, graph::Attributes& packed) {
  std::map<std::string, std::vector<Lowering>> by_engine;
  for (graph::Node* node : graph::nodes(graph)) {
    const auto call = quantized_call(node, model);
    if (!call || call->kind != KernelCall::Kind::Linear) continue;
    const Lowering layer(*call, model, packed);
    if (packed.try_emplace(layer.packed_name(0)).second) by_engine[layer.scheme().engine].push_back(layer);
  }
  for (const auto& layers : by_engine | std::views::values) {
    use_engine_of(layers.front().scheme());
    for_each_in_parallel(layers.size(), [&](std::size_t i) {
      const auto plain = layers[i].plain_matrix(0);
      packed.at(layers[i].packed_name(0)) =
          purpose == graph::Purpose::Running ? plain.packed() : plain.packed_on_first_use();
    });
  }
}

}  // namespace

c10::IValue call_operator(const char* name, std::vector<c10::IValue> stack) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
  return stack.front();
}

void use_engine_of(const Scheme& scheme) {
  at::globalContext().setQEngine(scheme.engine == "qnnpack" ? at::QEngine::QNNPACK : at::QEngine::X86);
}

void lower_dynamic_kernels(graph::Graph& graph, const Model& model, graph::Purpose purpose, graph::Attributes& packed) {
  pack_linear_layers(graph, model, purpose, packed);
  for (graph::Node* node : graph::nodes(graph)) {
    if (const auto call = quantized_call(node, model)) Lowering(*call, model, packed).run();
  }
}

}  // namespace kiln::quantize
