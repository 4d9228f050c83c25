#include "files/pickled_tensors.hpp"

#include <ATen/ATen.h>

#include <kiln/tensors.hpp>
#include <kiln/text.hpp>

#include "files/dtypes.hpp"
#include "files/readers.hpp"
#include "files/stored_tensor.hpp"

namespace kiln {
namespace {

using pickle::Kind;
using pickle::Object;

Datum opaque(std::string description) { return {Datum::Opaque{std::move(description)}}; }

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

/// A storage as a flat tensor. `dtype` is given for an untyped storage.
at::Tensor storage_of(const Object& object, const Storages& storages, std::optional<at::ScalarType> dtype = {}) {
  if (object.callee() == "torch.storage._load_from_bytes") {
    const auto stream = read_legacy(Bytes::owning(pickled_bytes(object.argument(0)).value_or("")));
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
  const std::string key(id.item(2).text);
  auto& flat = storages.opened[{key, layout.dtype, layout.offset, layout.sizes.front()}];
  if (!flat.defined()) flat = tensor_in(storages.by_key(key), layout);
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
Datum with_flags(at::Tensor tensor, const Object& arguments, std::size_t index) {
  const auto flag = [&](std::string_view name) {
    const Object* value = arguments.items.size() > index ? arguments.item(index).entry(name) : nullptr;
    return value && value->integer != 0;
  };
  if (flag("conj")) tensor = tensor.conj_physical();
  if (flag("neg")) tensor = tensor.neg();
  return {tensor};
}

at::Tensor inner_tensor(const Object& object, const Storages& storages) {
  const auto datum = pickled_tensor(object, storages);
  if (!datum || !datum->as<at::Tensor>()) throw Error("a tensor is made of something that is no tensor");
  return *datum->as<at::Tensor>();
}

at::Tensor dequantized(const Object& arguments, const Storages& storages) {
  const auto integers = strided(arguments, storages);
  const Object& scheme = arguments.item(4);
  if (scheme.item(0).text == "torch.per_tensor_affine") {
    return (integers.to(at::kFloat) - scheme.item(2).as_int()) * scheme.item(1).expect(Kind::Float).real;
  }
  const auto channel = scheme.item(3).as_int();
  const auto scales = inner_tensor(scheme.item(1), storages).to(at::kFloat);
  const auto zero_points = inner_tensor(scheme.item(2), storages).to(at::kFloat);
  return ((integers.to(at::kFloat).movedim(channel, -1) - zero_points) * scales).movedim(-1, channel);
}

Datum densified(const Object& arguments, const Storages& storages) {
  const auto layout = arguments.item(0).argument(0).text;
  const Object& parts = arguments.item(1);
  const auto part = [&](std::size_t index) { return inner_tensor(parts.item(index), storages); };
  if (layout == "torch.sparse_coo") {
    const auto sizes = parts.item(2).as_ints();
    at::_validate_sparse_coo_tensor_args(part(0), part(1), sizes);
    return {at::sparse_coo_tensor(part(0), part(1), sizes, part(1).options().layout(at::kSparse)).to_dense()};
  }
  if (layout != "torch.sparse_csr") return opaque("a tensor of layout " + std::string(layout));
  const auto sizes = parts.item(3).as_ints();
  at::_validate_sparse_csr_tensor_args(part(0), part(1), part(2), sizes);
  return {at::sparse_csr_tensor(part(0), part(1), part(2), sizes, part(2).options().layout(at::kSparseCsr)).to_dense()};
}

Datum numpy(const Object& data, const Object& dtype, std::vector<std::int64_t> shape, bool column_major) {
  auto bytes = data.kind == Kind::Text ? std::string(data.text) : pickled_bytes(data);  // Python 2 has one string type.
  if (bytes && dtype.callee() == "numpy.dtype" && dtype.state) {
    const auto type = std::string(dtype.state->item(1).text).append(dtype.argument(0).text);
    if (const auto array = numpy_array(Bytes::owning(std::move(*bytes)), type, std::move(shape), column_major)) {
      return {*array};
    }
  }
  return opaque("a NumPy value that holds no numbers");
}

Datum as_scalar(const Datum& array) {
  const auto* tensor = array.as<at::Tensor>();
  if (!tensor || tensor->is_complex()) return array;
  if (tensor->is_floating_point()) return {tensor->item<double>()};
  return tensor->scalar_type() == at::kBool ? Datum{tensor->item<bool>()}
                                            : Datum{tensor->to(at::kLong).item<int64_t>()};
}

std::optional<Datum> rebuilt(std::string_view function, const Object& arguments, const Storages& storages) {
  const Nesting nesting;
  if (function == "torch._tensor._rebuild_from_type_v2" || function == "torch._tensor._rebuild_from_type") {
    return rebuilt(arguments.item(0).text, arguments.item(2), storages);
  }
  constexpr std::string_view prefix = "torch._utils._rebuild_";
  if (!function.starts_with(prefix)) return std::nullopt;
  const auto form = function.substr(prefix.size());
  if (form == "tensor" || form == "tensor_v2") return with_flags(strided(arguments, storages), arguments, 6);
  if (form == "tensor_v3") {
    const auto dtype = find_dtype(&DtypeSpelling::torch, leaf_name(arguments.item(6).text));
    if (!dtype) return opaque("a tensor of type " + std::string(arguments.item(6).text));
    return with_flags(strided(arguments, storages, dtype), arguments, 7);
  }
  if (form.starts_with("parameter") || form.starts_with("device_tensor_from_")) {
    return pickled_tensor(arguments.item(0), storages);
  }
  if (form == "qtensor") return Datum{dequantized(arguments, storages)};
  if (form == "sparse_tensor") return densified(arguments, storages);
  if (form == "meta_tensor_no_storage") return opaque("a meta tensor, which has no data");
  if (form == "wrapper_subclass") return opaque("a " + std::string(arguments.item(0).text));
  return std::nullopt;
}

}  // namespace

at::ScalarType storage_dtype(const Object& id) {
  const auto type = leaf_name(id.item(1).text);
  if (type == "UntypedStorage") return at::kByte;
  if (const auto dtype = find_dtype(&DtypeSpelling::storage, type)) return c10::toUnderlying(*dtype);
  throw Error("it has a storage of the unknown type `" + type + "`");
}

std::optional<std::string> pickled_bytes(const Object& object) {
  const bool is_wrapped = object.callee() == "builtins.bytes" || object.callee() == "builtins.bytearray";
  if (is_wrapped && object.arguments->items.empty()) return "";
  const Object& inner = is_wrapped ? object.argument(0) : object;
  if (inner.kind == Kind::Bytes) return std::string(inner.text);
  if (inner.callee() != "_codecs.encode") return std::nullopt;
  // Protocol 2 spells each byte as the code point of that number.
  std::string bytes;
  for (Cursor text(inner.argument(0).text); text.remaining() > 0;) {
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
    return as_scalar(numpy(object.argument(1), object.argument(0), {}, false));
  }
  if (callee == "numpy._core.multiarray._reconstruct" && object.state && object.state->items.size() == 5) {
    const Object& state = *object.state;
    return numpy(state.item(4), state.item(2), state.item(1).as_ints(), state.item(3).integer != 0);
  }
  if (callee == "numpy._core.numeric._frombuffer" && object.argument(3).text != "K") {
    return numpy(object.argument(0), object.argument(1), object.argument(2).as_ints(), object.argument(3).text == "F");
  }
  return callee.empty() ? std::nullopt : rebuilt(callee, *object.arguments, storages);
}

}  // namespace kiln
