#pragma once

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/onnx/call.hpp>
#include <kiln/onnx/shapes.hpp>

namespace kiln::onnx {

void add_families(Table& table);

// math/
void add_activations(Table& table);
void add_binary(Table& table);
void add_complex(Table& table);
void add_fourier(Table& table);
void add_numbers(Table& table);
void add_products(Table& table);
void add_reductions(Table& table);
void add_sorting(Table& table);
void add_unary(Table& table);

// layers/
void add_attention(Table& table);
void add_convolution(Table& table);
void add_embeddings(Table& table);
void add_experts(Table& table);
void add_losses(Table& table);
void add_normalisation(Table& table);
void add_padding(Table& table);
void add_pooling(Table& table);
void add_quantized(Table& table);
void add_recurrent(Table& table);
void add_resizing(Table& table);
void add_sampling(Table& table);

// tensors/
void add_conversions(Table& table);
void add_factories(Table& table);
void add_indexing(Table& table);
void add_joining(Table& table);
void add_random(Table& table);
void add_scatter(Table& table);
void add_views(Table& table);

// What several families share.

/// PyTorch lets a tensor with no dimensions have a dimension 0. The lowering sees vectors of one element instead.
Lowering taking_scalars(Lowering lowering);

/// The axes in an argument such as `dim`, or all of them if it is absent or empty.
Ints axes_in(const Call& call, const Value& x, std::string_view name = "dim");

/// An index that may count from the end, counted from the front.
Value from_front(const Value& index, const Value& size);

/// The indices, for an operator that rejects any below 0 or from `size` on. ONNX would count some from the end.
Value within(const Value& index, const Value& size);
/// The size of a dimension for a check. `x.size` may read it from an earlier tensor, and so keep a runtime from fusing
/// the operator that made that one.
Value own_size(const Value& x, std::int64_t axis);
/// The divisor of `a / b`, which must not be zero if both are integers. ONNX leaves that case open.
Value divisor(const Value& a, const Value& b);

Value matmul(const Value& a, const Value& b);
Value linear(const Value& input, const Value& weight, const Value& bias);
/// The number of `torch.complex64`, and a real tensor as one of that type.
constexpr std::int64_t complex64 = 9;
Value to_complex64(const Value& x);
Value sigmoid(const Value& x);
Value log_sigmoid(const Value& x);
Value softmax(const char* name, const Value& x, std::int64_t axis);
Value dropout(const Value& x, double probability);
Value vector_norm(const Value& x, double order, const Ints& axes, bool keeps_axes);
/// The largest or smallest values, NaN if there is one, and the first index of each.
Value extreme(bool is_largest, const Value& x, const Ints& axes, bool keeps_axes);
Value extreme_index(bool is_largest, const Value& x, std::int64_t axis, bool keeps_axis);
/// The weight of a sample at a distance, in Keys' cubic convolution with the parameter `a`.
Value cubic_weight(const Value& gap, double a);
/// The positions of a vector's true elements.
Value true_positions(const Value& mask);
/// `amounts` has a pair for each of the last dimensions, the last first. A negative amount crops.
Value pad_with(const Value& x, const Values& amounts, const Value& fill);

}  // namespace kiln::onnx
