#include <bit>
#include <format>
#include <map>

#include <ATen/ATen.h>

#include <kiln/data_files.hpp>
#include <kiln/files/state_dict.hpp>
#include <kiln/support/tensors.hpp>
#include <kiln/support/text.hpp>

#include "files/pickle.hpp"
#include "files/zip_writer.hpp"
#include "support/libtorch/dtypes.hpp"

namespace kiln {
namespace {

using pickle::Op;

/// Writes protocol 2, with only the instructions and names that PyTorch's safe loader allows.
class Pickler {
 public:
  explicit Pickler(const Datum& root) {
    emit(Op::Proto, std::uint8_t{2});
    write(root);
    emit(Op::Stop);
  }

  const std::string& bytes() const { return bytes_; }
  const std::vector<at::Tensor>& storages() const { return storages_; }

 private:
  template <class... Numbers>
  void emit(Op op, Numbers... operands) {
    bytes_ += static_cast<char>(op);
    (bytes_.append(std::bit_cast<std::array<char, sizeof operands>>(operands).data(), sizeof operands), ...);
  }

  void global(const std::string& name) {
    emit(Op::Global);
    bytes_ += parent_name(name) + "\n" + leaf_name(name) + "\n";
  }

  template <class... Items>
  void tuple(const Items&... items) {
    emit(Op::Mark);
    (write(items), ...);
    emit(Op::Tuple);
  }

  void new_ordered_dictionary() {
    global("collections.OrderedDict");
    tuple();
    emit(Op::Reduce);
  }

  void write(const Datum& datum) {
    std::visit([this](const auto& value) { write(value); }, datum.value);
  }

  void write(Datum::None /*none*/) { emit(Op::None); }
  void write(bool value) { emit(value ? Op::NewTrue : Op::NewFalse); }
  void write(std::int64_t value) { emit(Op::Long1, std::uint8_t{sizeof value}, value); }
  void write(double value) { emit(Op::BinFloat, __builtin_bswap64(std::bit_cast<std::uint64_t>(value))); }

  void write(const std::string& text) {
    emit(Op::BinUnicode, static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
  }

  void write(const Datum::Binary& binary) {
    std::string code_points;
    for (const unsigned char byte : binary.bytes) {
      if (byte >= 0x80) code_points += static_cast<char>(0xC0U | (byte >> 6U));
      code_points += static_cast<char>(byte >= 0x80 ? byte & 0xBFU : byte);
    }
    write(Datum::Builtin{"_codecs.encode", {Datum{code_points}, Datum{std::string("latin1")}}});
  }

  void write(at::IntArrayRef numbers) {
    emit(Op::Mark);
    for (const auto number : numbers) write(number);
    emit(Op::Tuple);
  }

  void write(const Datum::Sequence& sequence) {
    if (!sequence.is_tuple) emit(Op::EmptyList);
    emit(Op::Mark);
    for (const auto& item : sequence.items) write(item);
    emit(sequence.is_tuple ? Op::Tuple : Op::Appends);
  }

  void write(const Datum::Mapping& mapping) {
    if (mapping.kind == Datum::Mapping::Kind::Object) write(Datum::Opaque{"an object of " + mapping.type});
    const bool is_counter = mapping.kind == Datum::Mapping::Kind::Counter;
    if (is_counter) global("collections.Counter");
    const Datum* metadata = metadata_of(mapping);
    if (metadata) {
      new_ordered_dictionary();
    } else {
      emit(Op::EmptyDict);
    }
    emit(Op::Mark);
    for (const auto& [key, value] : mapping.entries) {
      if (&value == metadata) continue;
      path_.push_back(key.as<std::string>() ? *key.as<std::string>() : "*");
      write(key);
      write(value);
      path_.pop_back();
    }
    emit(Op::SetItems);
    if (metadata) {
      write(Datum::Mapping{.entries = {{Datum{std::string("_metadata")}, *metadata}}});
      emit(Op::Build);
    }
    if (!is_counter) return;
    emit(Op::Tuple1);
    emit(Op::Reduce);
  }

  void write(const Datum::Builtin& builtin) {
    global(builtin.name);
    if (builtin.arguments.empty()) return;
    write(Datum::Sequence{true, builtin.arguments});
    emit(Op::Reduce);
  }

  [[noreturn]] void write(const Datum::Opaque& opaque) const {
    throw Error(std::format("`{}` is {}, which `torch.load(weights_only=True)` would refuse", join(path_, "."),
                            opaque.description),
                "leave that entry out");
  }

  void write(const at::Tensor& tensor) {
    const auto [found, is_new] = storage_keys_.emplace(identity_of(tensor), storages_.size());
    if (is_new) storages_.push_back(tensor.contiguous());
    const at::Tensor stored = storages_[found->second];
    const std::string typed_storage(spell_dtype(&DtypeSpelling::storage, stored.scalar_type()));
    const bool is_typed = !typed_storage.empty();

    global(is_typed ? "torch._utils._rebuild_tensor_v2" : "torch._utils._rebuild_tensor_v3");
    emit(Op::Mark);
    tuple(std::string("storage"), Datum::Builtin{is_typed ? "torch." + typed_storage : "torch.storage.UntypedStorage"},
          std::to_string(found->second), std::string("cpu"), stored.numel() * (is_typed ? 1 : stored.element_size()));
    emit(Op::BinPersId);
    write(std::int64_t{0});
    write(stored.sizes());
    write(stored.strides());
    write(false);
    new_ordered_dictionary();  // Its backward hooks.
    if (!is_typed) global("torch." + dtype_name(stored.scalar_type()));
    emit(Op::Tuple);
    emit(Op::Reduce);
  }

  std::string bytes_;
  std::vector<at::Tensor> storages_;
  std::map<TensorIdentity, std::size_t> storage_keys_;
  Names path_;
};

}  // namespace

void write_torch_save(const std::filesystem::path& path, const Datum& datum) {
  const Pickler pickler(datum);
  ZipWriter zip(path);
  zip.add("data.pkl", pickler.bytes());
  for (std::size_t key = 0; key < pickler.storages().size(); ++key) {
    zip.add(std::format("data/{}", key), bytes_of(pickler.storages()[key]));
  }
  zip.close();
}

}  // namespace kiln
