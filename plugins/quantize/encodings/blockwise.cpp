#include "encodings/blockwise.hpp"

#include <algorithm>
#include <format>
#include <span>

#include <ATen/ATen.h>

#include <kiln/onnx.hpp>
#include <kiln/parallel.hpp>

#include "linear_inputs.hpp"

namespace kiln::quantize {
namespace {

constexpr const char* runtime_domain = "com.microsoft";

at::Tensor in_half_bytes(const at::Tensor& numbers) {
  const auto pairs = at::constant_pad_nd(numbers, {0, numbers.size(-1) % 2}).unflatten(-1, {-1, 2});
  return (pairs.select(-1, 0) + pairs.select(-1, 1) * 16).contiguous();
}

at::Tensor from_half_bytes(const at::Tensor& bytes) {
  return at::stack({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, -1).flatten(-2);
}

/// A very large model is decoded in every run, where LibTorch's operators would pass over it five times.
void decode_block(std::span<const std::uint8_t> codes, std::int64_t bits, int zero, float scale, float* values) {
  if (bits == 8) {
    for (const int code : codes) *values++ = static_cast<float>(code - zero) * scale;
    return;
  }
  for (const int pair : codes) {
    const int low = pair % 16;
    const int high = pair / 16;
    *values++ = static_cast<float>(low - zero) * scale;
    *values++ = static_cast<float>(high - zero) * scale;
  }
}

graph::Value* insert_from_half_bytes(graph::Graph& graph, graph::Value* bytes) {
  const std::vector halves{graph::insert(graph, "aten::bitwise_and", {bytes, 15}),
                           graph::insert(graph, "aten::__rshift__", {bytes, 4})};
  graph::Value* list = graph.insertNode(graph.createList(c10::TensorType::get(), halves))->output();
  return graph::insert(graph, "aten::flatten", {graph::insert(graph, "aten::stack", {list, -1}), -2});
}

onnx::Value emit_from_half_bytes(const onnx::Value& bytes) {
  const auto high = floor(bytes / 16);
  return flatten(onnx::stack({bytes - high * 16, high}, -1), -2);
}

onnx::Value::Facts floats_after(onnx::Shape leading, std::int64_t last) {
  leading.push_back({last});
  return {.type = onnx::Type::Float, .shape = leading};
}

}  // namespace

std::string Blockwise::name() const {
  return std::format("int{} in blocks of {} across axis {}", blocks_.bits, blocks_.size, blocks_.output_axis);
}

std::vector<std::int64_t> Blockwise::turned(at::IntArrayRef shape) const {
  auto sizes = shape.vec();
  std::swap(sizes.front(), sizes.at(blocks_.output_axis));
  return sizes;
}

std::int64_t Blockwise::row_length(at::IntArrayRef shape) const {
  return c10::multiply_integers(shape) / shape[blocks_.output_axis];
}

Encoding::Parts Blockwise::parts_of(const RoundedBlocks& rounded) const {
  const auto packed = [&](const at::Tensor& numbers) { return blocks_.bits == 4 ? in_half_bytes(numbers) : numbers; };
  return {{"values", packed(rounded.codes)}, {"scale", rounded.scales}, {"zero_point", packed(rounded.zeros)}};
}

RoundedBlocks Blockwise::unpacked(const Parts& parts) const {
  const auto numbers = [&](const char* part) {
    return blocks_.bits == 4 ? from_half_bytes(parts.at(part)) : parts.at(part);
  };
  const auto& scales = parts.at("scale");
  return {numbers("values"), scales, numbers("zero_point").slice(1, 0, scales.size(1))};
}

Encoding::Parts Blockwise::encode(const at::Tensor& weight) const {
  return parts_of(rounded_plainly(as_matrix(weight, blocks_.output_axis), blocks_.bits, blocks_.size));
}

at::Tensor Blockwise::decode(const Parts& parts, at::IntArrayRef shape) const {
  const auto bytes = parts.at("values").contiguous();
  const auto scales = parts.at("scale").contiguous();
  const auto& stored_zeros = parts.at("zero_point");
  const auto zeros =
      (blocks_.bits == 4 ? from_half_bytes(stored_zeros) : stored_zeros).slice(1, 0, scales.size(1)).contiguous();
  const auto rows = at::empty({scales.size(0), scales.size(1) * blocks_.size});
  const auto count = scales.numel();
  const auto pieces = std::min<std::int64_t>(count, 64);
  for_each_in_parallel(pieces, [&](std::int64_t piece) {
    const auto* codes = bytes.const_data_ptr<std::uint8_t>();
    const auto* scale = scales.const_data_ptr<float>();
    const auto* zero = zeros.const_data_ptr<std::uint8_t>();
    auto* values = rows.data_ptr<float>();
    const auto stride = bytes.size(2);
    for (auto block = count * piece / pieces; block < count * (piece + 1) / pieces; ++block)
      decode_block({codes + block * stride, codes + (block + 1) * stride}, blocks_.bits, zero[block], scale[block],
                   values + block * blocks_.size);
  });
  return rows.slice(1, 0, row_length(shape)).reshape(turned(shape)).transpose(0, blocks_.output_axis);
}

Encoding::Parts Blockwise::after_pruning(const Parts& parts, const at::Tensor& /*pruned*/,
                                         const at::Tensor& mask) const {
  auto rounded = unpacked(parts);
  const auto rows = as_matrix(mask, blocks_.output_axis);
  const auto is_kept =
      at::constant_pad_nd(rows, {0, rounded.codes[0].numel() - rows.size(1)}).reshape_as(rounded.codes);
  rounded.codes = at::where(is_kept, rounded.codes, rounded.zeros.unsqueeze(2)).contiguous();
  return parts_of(rounded);
}

graph::Value* Blockwise::insert_decoded(graph::Graph& graph, const std::map<std::string, graph::Value*>& parts,
                                        at::IntArrayRef shape) const {
  using graph::insert;
  const auto numbers = [&](const char* part) {
    graph::Value* stored = blocks_.bits == 4 ? insert_from_half_bytes(graph, parts.at(part)) : parts.at(part);
    return insert(graph, "aten::to", {stored, at::kFloat});
  };
  const auto for_each_block = [&](graph::Value* value) {
    const auto count = (row_length(shape) + blocks_.size - 1) / blocks_.size;
    return insert(graph, "aten::unsqueeze", {insert(graph, "aten::slice", {value, 1, 0, count}), 2});
  };
  graph::Value* centred = insert(graph, "aten::sub", {numbers("values"), for_each_block(numbers("zero_point"))});
  graph::Value* padded =
      insert(graph, "aten::flatten", {insert(graph, "aten::mul", {centred, for_each_block(parts.at("scale"))}), 1});
  graph::Value* rows = insert(graph, "aten::slice", {padded, 1, 0, row_length(shape)});
  return insert(graph, "aten::transpose",
                {insert(graph, "aten::reshape", {rows, c10::IValue(turned(shape))}), 0, blocks_.output_axis});
}

onnx::Value Blockwise::emit_decoded(const onnx::EncodedWeight& weight) const {
  const auto numbers = [&](const char* part) {
    const auto stored = cast(weight.parts.at(part), onnx::Type::Float);
    return blocks_.bits == 4 ? emit_from_half_bytes(stored) : stored;
  };
  const auto& scales = weight.parts.at("scale");
  const auto zeros = slice(numbers("zero_point"), 1, 0, scales.size(1));
  const auto padded = flatten((numbers("values") - unsqueeze(zeros, {2})) * unsqueeze(scales, {2}), 1);
  const auto rows = reshape(slice(padded, 1, 0, row_length(weight.shape)), onnx::values_of(turned(weight.shape)));
  return blocks_.output_axis == 0 ? rows : transpose(rows);
}

onnx::Value Blockwise::emit_linear(const onnx::EncodedLayer& layer) const {
  if (layer.output_axis != blocks_.output_axis) return {};
  const auto& parts = layer.weight.parts;
  const auto outputs = layer.weight.shape.at(blocks_.output_axis);
  const auto input = with_rank(cast(layer.input, onnx::Type::Float), std::max<std::int64_t>(layer.input.rank(), 2));
  const onnx::Operation multiply{.name = "MatMulNBits",
                                 .inputs = {input, parts.at("values"), parts.at("scale"), parts.at("zero_point")},
                                 .attributes = {{"K", row_length(layer.weight.shape)},
                                                {"N", outputs},
                                                {"bits", blocks_.bits},
                                                {"block_size", blocks_.size},
                                                {"accuracy_level", std::int64_t{blocks_.rounds_inputs ? 4 : 1}}},
                                 .domain = runtime_domain,
                                 .results = {floats_after({input.shape().begin(), input.shape().end() - 1}, outputs)}};
  const auto product = with_rank(onnx::Builder::current().add(multiply).front(), layer.input.rank());
  return layer.bias.exists() ? product + cast(layer.bias, onnx::Type::Float) : product;
}

onnx::Value Blockwise::emit_rows(const onnx::EncodedWeight& table, const onnx::Value& indices) const {
  if (blocks_.output_axis != 0) return {};
  const auto& parts = table.parts;
  const auto count = parts.at("scale").fixed_extent(1);
  // Releases of ONNX Runtime disagree on where a row's zero points start if those before it end in half a byte.
  const bool applies_zeros = blocks_.bits == 8 || count % 2 == 0;
  onnx::Operation gather{.name = "GatherBlockQuantized",
                         .inputs = {flatten(parts.at("values"), 1), indices, parts.at("scale")},
                         .attributes = {{"bits", blocks_.bits}, {"block_size", blocks_.size}},
                         .domain = runtime_domain,
                         .results = {floats_after(indices.shape(), count * blocks_.size)}};
  if (applies_zeros) gather.inputs.push_back(parts.at("zero_point"));
  auto rows = onnx::Builder::current().add(gather).front();
  if (!applies_zeros) {
    constexpr int default_zero = 8;
    const auto zeros = emit_from_half_bytes(cast(take(parts.at("zero_point"), 0, indices), onnx::Type::Float));
    const auto shifts = (default_zero - slice(zeros, -1, 0, count)) * take(parts.at("scale"), 0, indices);
    rows = flatten(unflatten(rows, -1, {count, blocks_.size}) + unsqueeze(shifts, {-1}), -2);
  }
  return count * blocks_.size == table.shape.back() ? rows : slice(rows, -1, 0, table.shape.back());
}

}  // namespace kiln::quantize
