#include "files/pickled_tensors.hpp"

#include <ATen/ATen.h>

#include <kiln/support/tensors.hpp>
#include <kiln/support/text.hpp>

#include "files/readers.hpp"
#include "files/stored_tensor.hpp"
#include "support/libtorch/dtypes.hpp"

namespace kiln {
namespace {

using pickle::Kind;
using pickle::Object;

Datum unreadable_tensor(std::string description) { return {Datum::Opaque{std::move(description), /*is_tensor=*/true}}; }

/// A sparse or expanded tensor can stand for far more than its file holds, which matters only if it is needed.
std::optional<Datum> too_large(const TensorLayout& layout, const Storages& storages) {
  if (storages.allowance->try_copy(dense_size(layout))) return std::nullopt;
  return unreadable_tensor("a tensor that unfolds to " + format_bytes(dense_size(layout)) + ", past kiln's limit");
}

/// Keeps the forms that wrap a tensor from wrapping themselves for ever.
class Nesting {
 public:
  Nesting() {
    if (depth >= 16) throw Error("a tensor is wrapped in itself");
    ++depth;
  }
  ~Nesting() { --depth; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  static inline thread_local int depth = 0;
};

/// Whether a storage has several quantized values in each byte.
bool is_packed(const Object& id) {
  return id.item(1).text == "torch.QUInt4x2Storage" || id.item(1).text == "torch.QUInt2x4Storage";
}

/// A storage as a flat tensor. `dtype` is given for an untyped storage.
at::Tensor storage_of(const Object& object, const Storages& storages, std::optional<at::ScalarType> dtype = {}) {
  if (object.callee() == "torch.storage._load_from_bytes") {
    auto bytes = pickled_bytes(object.argument(0), *storages.allowance).value_or("");
    const auto stream = read_legacy(Bytes::owning(std::move(bytes)), *storages.allowance);
    if (const auto* flat = stream.as<at::Tensor>(); flat && flat->dim() == 1 && flat->is_contiguous()) return *flat;
    throw Error("a pickled storage holds no data");
  }
  const Object& id = *object.expect(Kind::PersistentId).target;
  TensorLayout layout{.dtype = storage_dtype(id), .sizes = {id.item(4).as_int()}, .big_endian = storages.big_endian};
  if (id.items.size() > 5 && id.item(5).kind == Kind::Tuple) {  // In very old files, a view of another storage.
    layout.offset = id.item(5).item(1).as_int();
    layout.sizes = {id.item(5).item(2).as_int()};
  }
  if (dtype) {
    layout.sizes = {static_cast<std::int64_t>(dense_size(layout) / c10::elementSize(*dtype))};
    layout.dtype = *dtype;
  }
  if (!storages.by_key) return at::empty(layout.sizes, layout.dtype);
  storages.allowance->copy(id.item(2).text.size());
  const std::string key(id.item(2).text);
  auto& flat = storages.opened[{key, layout.dtype, layout.offset, layout.sizes.front()}];
  if (flat.defined()) return flat;
  flat = tensor_in(storages.by_key(key), layout);
  storages.allowance->copy(flat.nbytes());
  return flat;
}

/// The tensor that `(storage, offset, size, stride, ...)` describes.
at::Tensor strided(const Object& arguments, const Storages& storages, std::optional<at::ScalarType> dtype = {}) {
  const auto flat = std::make_shared<const at::Tensor>(storage_of(arguments.item(0), storages, dtype));
  return tensor_in({bytes_of(*flat), flat}, {.dtype = dtype.value_or(flat->scalar_type()),
                                             .sizes = arguments.item(2).as_ints(),
                                             .strides = arguments.item(3).as_ints(),
                                             .offset = arguments.item(1).as_int()});
}

/// Applies the lazy conjugation and negation that an optional argument records.
Datum with_flags(at::Tensor tensor, const Object& arguments, std::size_t index, const Storages& storages) {
  const auto flag = [&](std::string_view name) {
    if (arguments.items.size() <= index) return false;
    storages.allowance->visit(arguments.item(index).entries.size());
    const Object* value = arguments.item(index).entry(name);
    return value && value->integer != 0;
  };
  if (flag("conj") || flag("neg") || tensor.nbytes() > tensor.storage().nbytes()) {
    if (auto refusal = too_large({tensor.scalar_type(), tensor.sizes().vec()}, storages)) return *refusal;
  }
  if (flag("conj")) tensor = tensor.conj_physical();
  if (flag("neg")) tensor = tensor.neg();
  return {tensor};
}

at::Tensor inner_tensor(const Object& object, const Storages& storages) {
  const auto datum = pickled_tensor(object, storages);
  if (!datum || !datum->as<at::Tensor>()) throw Error("a tensor is made of something that is no tensor");
  return *datum->as<at::Tensor>();
}

Datum dequantized(const Object& arguments, const Storages& storages) {
  const Object& scheme = arguments.item(4);
  if (arguments.item(0).kind == Kind::PersistentId && is_packed(*arguments.item(0).target))
    return unreadable_tensor("a quantized tensor of fewer than 8 bits");
  if (scheme.item(1).kind == Kind::List) return unreadable_tensor("a quantized tensor of a very early PyTorch");
  const auto integers = strided(arguments, storages);
  if (auto refusal = too_large({at::kFloat, integers.sizes().vec()}, storages)) return *refusal;
  auto values = integers.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  if (scheme.item(0).text == "torch.per_tensor_affine")
    return {values.sub_(scheme.item(2).as_int()).mul_(scheme.item(1).expect(Kind::Float).real)};
  const auto channel = scheme.item(3).as_int();
  const auto scales = inner_tensor(scheme.item(1), storages).to(at::kFloat);
  const auto zero_points = inner_tensor(scheme.item(2), storages).to(at::kFloat);
  return {values.movedim(channel, -1).sub_(zero_points).mul_(scales).movedim(-1, channel)};
}

Datum densified(const Object& arguments, const Storages& storages) {
  const auto layout = arguments.item(0).argument(0).text;
  const bool is_coo = layout == "torch.sparse_coo";
  if (!is_coo && layout != "torch.sparse_csr") return unreadable_tensor("a tensor of layout " + std::string(layout));
  const Object& stored = arguments.item(1);
  std::vector<at::Tensor> parts(is_coo ? 2 : 3);
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = inner_tensor(stored.item(i), storages);
  const auto sizes = stored.item(parts.size()).as_ints();
  if (auto refusal = too_large({parts.back().scalar_type(), sizes}, storages)) return *refusal;
  if (is_coo) {
    at::_validate_sparse_coo_tensor_args(parts[0], parts[1], sizes);
    return {at::sparse_coo_tensor(parts[0], parts[1], sizes, parts[1].options().layout(at::kSparse)).to_dense()};
  }
  at::_validate_sparse_csr_tensor_args(parts[0], parts[1], parts[2], sizes);
  return {
      at::sparse_csr_tensor(parts[0], parts[1], parts[2], sizes, parts[2].options().layout(at::kSparseCsr)).to_dense()};
}

Datum numpy(const Object& data, const Object& dtype, std::vector<std::int64_t> shape, bool column_major,
            Allowance& allowance) {
  // Python 2 has one string type.
  auto bytes =
      pickled_bytes(data.kind == Kind::Text ? Object{.kind = Kind::Bytes, .text = data.text} : data, allowance);
  if (bytes && dtype.callee() == "numpy.dtype" && dtype.state) {
    const auto type = std::string(dtype.state->item(1).text).append(dtype.argument(0).text);
    if (const auto array = numpy_array(Bytes::owning(std::move(*bytes)), type, std::move(shape), column_major)) {
      return {*array};
    }
  }
  return {Datum::Opaque{"a NumPy value that holds no numbers"}};
}

Datum as_scalar(const Datum& array) {
  const auto* tensor = array.as<at::Tensor>();
  if (!tensor || tensor->is_complex()) return array;
  if (tensor->is_floating_point()) return {tensor->item<double>()};
  if (tensor->scalar_type() == at::kBool) return {tensor->item<bool>()};
  const auto number = tensor->to(at::kLong).item<std::int64_t>();
  return number < 0 && tensor->scalar_type() == at::kUInt64 ? array : Datum{number};
}

std::optional<Datum> rebuilt(std::string_view function, const Object& arguments, const Storages& storages) {
  const Nesting nesting;
  storages.allowance->visit(1);
  if (function == "torch._tensor._rebuild_from_type_v2" || function == "torch._tensor._rebuild_from_type") {
    return rebuilt(arguments.item(0).text, arguments.item(2), storages);
  }
  constexpr std::string_view prefix = "torch._utils._rebuild_";
  if (!function.starts_with(prefix)) return std::nullopt;
  const auto form = function.substr(prefix.size());
  if (form == "tensor" || form == "tensor_v2") return with_flags(strided(arguments, storages), arguments, 6, storages);
  if (form == "tensor_v3") {
    const auto dtype = find_dtype(&DtypeSpelling::torch, leaf_name(arguments.item(6).text));
    if (!dtype) return unreadable_tensor("a tensor of type " + std::string(arguments.item(6).text));
    return with_flags(strided(arguments, storages, dtype), arguments, 7, storages);
  }
  if (form.starts_with("parameter") || form.starts_with("device_tensor_from_")) {
    return pickled_tensor(arguments.item(0), storages);
  }
  if (form == "qtensor") return dequantized(arguments, storages);
  if (form == "sparse_tensor") return densified(arguments, storages);
  if (form == "meta_tensor_no_storage") return unreadable_tensor("a meta tensor, which has no data");
  if (form == "wrapper_subclass") return unreadable_tensor("a " + std::string(arguments.item(0).text));
  return std::nullopt;
}

}  // namespace

at::ScalarType storage_dtype(const Object& id) {
  const auto type = leaf_name(id.item(1).text);
  if (type == "UntypedStorage" || is_packed(id)) return at::kByte;
  if (const auto dtype = find_dtype(&DtypeSpelling::storage, type)) return c10::toUnderlying(*dtype);
  throw Error("it has a storage of the unknown type `" + type + "`");
}

std::optional<std::string> pickled_bytes(const Object& object, Allowance& allowance) {
  const bool is_wrapped = object.callee() == "builtins.bytes" || object.callee() == "builtins.bytearray";
  if (is_wrapped && object.arguments->items.empty()) return "";
  const Object& inner = is_wrapped ? object.argument(0) : object;
  if (inner.kind != Kind::Bytes && inner.callee() != "_codecs.encode") return std::nullopt;
  const auto stored = (inner.kind == Kind::Bytes ? inner : inner.argument(0)).text;
  allowance.copy(stored.size());
  if (inner.kind == Kind::Bytes) return std::string(stored);
  // Protocol 2 spells each byte as the code point of that number.
  std::string bytes;
  for (Cursor text(stored); text.remaining() > 0;) {
    const unsigned lead = text.read<std::uint8_t>();
    bytes += static_cast<char>(lead < 0x80 ? lead : (lead << 6U) | (text.read<std::uint8_t>() & 0x3FU));
  }
  return bytes;
}

std::optional<Datum> pickled_tensor(const Object& object, const Storages& storages) {
  if (object.kind == Kind::PersistentId && object.target->item(0).text == "storage") {
    return Datum{storage_of(object, storages)};
  }
  const auto callee = object.callee();
  if (callee == "numpy._core.multiarray.scalar") {
    return as_scalar(numpy(object.argument(1), object.argument(0), {}, false, *storages.allowance));
  }
  if (callee == "numpy._core.multiarray._reconstruct" && object.state && object.state->items.size() == 5) {
    const Object& state = *object.state;
    return numpy(state.item(4), state.item(2), state.item(1).as_ints(), state.item(3).integer != 0,
                 *storages.allowance);
  }
  if (callee == "numpy._core.numeric._frombuffer" && object.argument(3).text != "K") {
    return numpy(object.argument(0), object.argument(1), object.argument(2).as_ints(), object.argument(3).text == "F",
                 *storages.allowance);
  }
  return callee.empty() ? std::nullopt : rebuilt(callee, *object.arguments, storages);
}

}  // namespace kiln
