#include "triton/interface.hpp"

#include <algorithm>
#include <format>
#include <map>

#include <kiln/model/values.hpp>

namespace kiln::save::triton {
namespace {

using Port = Contents::Port;

[[noreturn]] void refuse_to_serve(const std::string& cause, const std::string& way_out) {
  throw Error("Triton cannot serve this file, since " + cause, way_out + ", or remove `triton`");
}

Tensor tensor_for(const Port& port) {
  static const std::map<std::string, std::string> types{
      {"bool", "TYPE_BOOL"},     {"uint8", "TYPE_UINT8"},  {"uint16", "TYPE_UINT16"}, {"uint32", "TYPE_UINT32"},
      {"uint64", "TYPE_UINT64"}, {"int8", "TYPE_INT8"},    {"int16", "TYPE_INT16"},   {"int32", "TYPE_INT32"},
      {"int64", "TYPE_INT64"},   {"float16", "TYPE_FP16"}, {"float32", "TYPE_FP32"},  {"float64", "TYPE_FP64"}};
  if (!types.contains(port.type) || !port.shape) {
    refuse_to_serve(
        std::format("`{}` is {}, and no tensor of a fixed rank in one of its types", port.name, port.describe()),
        "convert that value in a `wrap` stage");
  }
  Tensor tensor{port.name, types.at(port.type)};
  for (const auto& size : *port.shape)
    tensor.shape.push_back(size.axis.empty() && size.offset > 0 ? size.offset : any_size);
  return tensor;
}

/// The PyTorch backend calls `forward` with tensors or one dictionary of them, and takes back a tensor or a tuple.
void follow_pytorch_backend(Interface& interface, const Context& context, const std::string& method) {
  constexpr auto as_onnx = "export to ONNX";
  if (method != "forward")
    refuse_to_serve(std::format("it calls only `forward`, and not `{}`", method), "add a `trace` stage");
  const auto& example = context.examples().all().front();
  const auto signature = context.model().signature(context.entry_point());
  if (signature.size() != example.arguments.size())
    refuse_to_serve("`forward` has arguments that no input gives", "add a `trace` stage, which fixes them");
  interface.takes_dictionary =
      signature.size() == 1 && signature.front().type()->annotation_str() == "Dict[str, Tensor]";
  for (const auto& argument : signature) {
    if (interface.takes_dictionary || argument.type()->kind() == c10::TypeKind::TensorType) continue;
    refuse_to_serve(std::format("the argument `{}` is {}", argument.name(), argument.type()->annotation_str()),
                    as_onnx);
  }
  if (interface.takes_dictionary) {
    for (auto& input : interface.inputs)
      input.name = input.name.substr(0, input.name.size() - 1).substr(input.name.find('[') + 1);
  }

  const auto result = context.reference().run(example);
  if (!result.isTensor() &&
      !(result.isTuple() && std::ranges::all_of(result.toTupleRef().elements(), &c10::IValue::isTensor)))
    refuse_to_serve("a TorchScript model must return a tensor or a flat tuple of them", as_onnx);
  for (std::size_t index = 0; auto& output : interface.outputs) {
    if (output.shape.empty()) refuse_to_serve(std::format("`{}` has no dimensions", output.name), as_onnx);
    output.name = std::format("output__{}", index++);
  }
}

bool has_batch_axis(const Contents::Method& method) {
  const auto leading = [](const Port& port) {
    return port.shape.value().empty() ? "" : port.shape.value().front().axis;
  };
  const auto is_shared = [&](const Port& port) { return leading(port) == leading(method.inputs.front()); };
  const auto is_dynamic = [&](const Port& port) { return !leading(port).empty(); };
  return std::ranges::all_of(method.inputs, is_shared) && std::ranges::all_of(method.inputs, is_dynamic) &&
         std::ranges::all_of(method.outputs, is_dynamic);
}

std::int64_t rows_of(const Example& example) {
  return flatten(example.arguments.front().second).front().second.toTensor().size(0);
}

/// Whether the model gives these rows of an example the results that they have within it.
bool keeps_rows_apart(const Model& model, const Example& example, const at::Tensor& rows) {
  // Another size is summed in another order. Rows that mix differ by far more.
  constexpr double tolerance = 1e-3;
  const auto chosen = [&](const at::Tensor& tensor) {
    if (tensor.size(0) != rows_of(example)) throw Error("it has no row for each sample");
    return tensor.index_select(0, rows);
  };
  try {
    auto arguments = model.arguments(example);
    for (auto& argument : arguments) argument = map_tensors(argument, chosen);
    return measure(model.call(example.entry, arguments), map_tensors(model.run(example), chosen)).within(tolerance);
  } catch (const std::exception&) {
    return false;
  }
}

bool can_join(const Context& context, std::int64_t count, bool has_guards) {
  // Only a guard could refuse a large batch where a small one works.
  constexpr std::int64_t enough = 4;
  const auto& example = *std::ranges::max_element(context.examples().all(), {}, rows_of);
  const auto rows = rows_of(example);
  const auto holds_for = [&](const at::Tensor& chosen) {
    return keeps_rows_apart(context.reference(), example, chosen);
  };
  return rows > 1 && holds_for(at::tensor({rows - 1})) &&
         holds_for(at::arange(has_guards ? count : std::min(count, enough)).remainder(rows).flip(0));
}

}  // namespace

Interface::Interface(const Context& context, const std::filesystem::path& staged) {
  const auto contents = contents_of(staged);
  const auto method = contents.methods.front();
  is_onnx = contents.format == "onnx";
  if (method.inputs.empty()) refuse_to_serve("it takes no input", "export a call that does");
  std::ranges::transform(method.inputs, std::back_inserter(inputs), tensor_for);
  std::ranges::transform(method.outputs, std::back_inserter(outputs), tensor_for);
  if (!is_onnx) follow_pytorch_backend(*this, context, method.name);
  for (const auto& input : inputs) {
    if (input.shape.empty() && !is_onnx)
      refuse_to_serve(std::format("`{}` has no dimensions", input.name), "export to ONNX");
  }
  takes_batch = [&context, is_possible = has_batch_axis(method), has_guards = method.accepts.size() > inputs.size()](
                    std::int64_t count) { return is_possible && can_join(context, count, has_guards); };
}

}  // namespace kiln::save::triton
