#include <algorithm>
#include <format>

#include <ATen/ATen.h>

#include <kiln/files/distributed.hpp>
#include <kiln/support/tensors.hpp>

#include "files/cursor.hpp"
#include "files/distributed_index.hpp"
#include "files/readers.hpp"

namespace kiln {

namespace fs = std::filesystem;

class DistributedCheckpoint::Reader {
 public:
  Reader(const fs::path& index_path, FileOpener open) : folder_(index_path.parent_path()), open_(std::move(open)) {
    add_index(index_path);
    // Ranks that saved without talking to each other have an index each.
    for (int rank = 1; index_path.filename() == first_ranks_index; ++rank) {
      const auto next = folder_ / std::format("__{}.metadata", rank);
      if (!open_.exists(next)) break;
      add_index(next);
    }
    for (const auto& [key, entry] : index_) by_path_.emplace(entry.path, &entry);
    outline_ = nested(by_path_.begin(), by_path_.end(), 0);
  }

  const Datum& outline() const { return outline_; }

  void read(const at::Tensor& stand_in) {
    if (const auto found = unread_.find(stand_in.unsafeGetTensorImpl()); found != unread_.end()) {
      stand_in.set_data(reading(folder_, [&] { return joined(*found->second); }));
      unread_.erase(found);
    }
  }

  Datum without_unread(const Datum& datum) const {
    if (const auto* tensor = datum.as<at::Tensor>(); tensor && unread_.contains(tensor->unsafeGetTensorImpl()))
      return {Datum::Opaque{"a tensor of a distributed checkpoint, of which only the model's are read", true}};
    const auto* mapping = datum.as<Datum::Mapping>();
    if (!mapping) return datum;
    Datum::Mapping kept{mapping->kind, mapping->type};
    for (const auto& [key, member] : mapping->entries) kept.entries.emplace_back(key, without_unread(member));
    return {std::move(kept)};
  }

 private:
  using Piece = DistributedEntry::Piece;
  using ByPath = std::multimap<Names, const DistributedEntry*>;

  void add_index(const fs::path& path) {
    const auto bytes = open_(path);
    reading(path, [&] { add_to_index(bytes.view, index_); });
  }

  /// The entries of a range share their first `depth` keys, and have more.
  Datum nested(ByPath::const_iterator first, ByPath::const_iterator last, std::size_t depth) {
    Datum::Mapping mapping;
    while (first != last) {
      const auto& key = first->first[depth];
      const bool is_leaf = first->first.size() == depth + 1;
      const auto end = is_leaf ? std::next(first)
                               : std::find_if(first, last, [&](const auto& each) { return each.first[depth] != key; });
      mapping.entries.emplace_back(Datum{key}, is_leaf ? leaf(*first->second) : nested(first, end, depth + 1));
      first = end;
    }
    return {std::move(mapping)};
  }

  Datum leaf(const DistributedEntry& entry) {
    if (entry.dtype) {
      const auto stand_in = at::zeros({}, *entry.dtype).expand(entry.sizes);
      unread_[stand_in.unsafeGetTensorImpl()] = &entry;
      return {stand_in};
    }
    constexpr std::int64_t most_bytes = 1 << 20;
    const Piece& piece = entry.pieces.begin()->second;
    try {
      if (piece.length <= most_bytes) return content_of(piece);
    } catch (const std::exception& error) {  // The model may not need it.
      return {Datum::Opaque{"unreadable, as " + explain(error)}};
    }
    return {Datum::Opaque{"a large object of a distributed checkpoint, which is not read"}};
  }

  const Bytes& file_named(const std::string& name) {
    if (const auto found = files_.find(name); found != files_.end()) return found->second;
    const auto path = file_within(folder_, name);
    if (!open_.exists(path))
      throw Error(std::format("its file `{}` is missing", name), "copy the files of every rank into the folder");
    const auto& file = files_.emplace(name, open_(path)).first->second;
    file_bytes_ += file.view.size();
    return file;
  }

  /// An index may name the same bytes many times.
  void spend(std::uint64_t bytes) {
    spent_ += bytes;
    if (spent_ > limits::expanded_bytes(file_bytes_))
      throw limits::exceeded("its entries take more than " + format_bytes(limits::expanded_bytes(file_bytes_)));
  }

  Bytes bytes_of(const Piece& piece) {
    if (!piece.transform.empty())
      throw Error(std::format("it was written through the extension `{}`", piece.transform), "save it without one");
    const Bytes& file = file_named(piece.file);
    Cursor(file.view, piece.offset).take(piece.length);
    return file.slice(piece.offset, piece.length);
  }

  Datum content_of(const Piece& piece) {
    const auto bytes = bytes_of(piece);
    spend(bytes.view.size());
    return read_data(bytes);
  }

  at::Tensor tensor_of(const DistributedEntry& entry, const Piece& piece) {
    const auto content = content_of(piece);
    const auto* tensor = content.as<at::Tensor>();
    if (!tensor || tensor->scalar_type() != entry.dtype || tensor->sizes() != piece.sizes) {
      throw Error(std::format("a piece of `{}` in `{}` is not what the index says", join(entry.path, "."), piece.file),
                  "the folder may mix the files of two checkpoints: copy or save it again");
    }
    return *tensor;
  }

  static at::Tensor place_in(at::Tensor whole, at::IntArrayRef start, at::IntArrayRef sizes) {
    if (std::ssize(start) != whole.dim() || std::ssize(sizes) != whole.dim() ||
        std::ranges::any_of(start, [](std::int64_t index) { return index < 0; }))
      throw Error("its index places a piece outside its tensor", "copy or save the checkpoint again");
    for (std::int64_t i = 0; i < whole.dim(); ++i) whole = whole.narrow(i, start[i], sizes[i]);
    return whole;
  }

  at::Tensor joined(const DistributedEntry& entry) {
    const auto dtype = entry.dtype.value();
    const auto gaps = [&] {
      return Error(std::format("the pieces of `{}` do not make up the whole tensor", join(entry.path, ".")),
                   "copy the files of every rank into the folder, or save the checkpoint again");
    };
    const auto elements = c10::multiply_integers(entry.sizes);
    std::int64_t missing = elements;
    for (const auto& [start, piece] : entry.pieces) {
      bytes_of(piece);  // Opens its file, whose size the limit depends on.
      missing -= std::min(missing + 1, c10::multiply_integers(piece.sizes));
    }
    if (missing != 0) throw gaps();
    spend(elements * (c10::elementSize(dtype) + 1));
    if (entry.pieces.size() == 1 && entry.pieces.begin()->second.sizes == entry.sizes)
      return tensor_of(entry, entry.pieces.begin()->second);

    const auto whole = at::empty(entry.sizes, dtype);
    const auto is_filled = at::zeros(entry.sizes, at::kBool);
    for (const auto& [start, piece] : entry.pieces) {
      const auto values = tensor_of(entry, piece);
      place_in(whole, start, piece.sizes).copy_(values);
      place_in(is_filled, start, piece.sizes).fill_(true);
      release_pages(values);
    }
    if (!is_filled.all().item<bool>()) throw gaps();
    return whole;
  }

  fs::path folder_;
  FileOpener open_;
  DistributedIndex index_;
  ByPath by_path_;
  std::map<const c10::TensorImpl*, const DistributedEntry*> unread_;
  std::map<std::string, Bytes> files_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t spent_ = 0;
  Datum outline_;
};

bool is_distributed_index(const fs::path& file) {
  return file.filename() == whole_index || file.filename() == first_ranks_index;
}

DistributedCheckpoint::DistributedCheckpoint(const fs::path& index, FileOpener open)
    : reader_(std::make_shared<Reader>(fs::absolute(index), std::move(open))) {}

const Datum& DistributedCheckpoint::outline() const { return reader_->outline(); }

void DistributedCheckpoint::read(const Datum& part) {
  for (const auto& [name, tensor] : tensors_in(part)) reader_->read(tensor);
}

Datum DistributedCheckpoint::what_was_read() const { return reader_->without_unread(outline()); }

}  // namespace kiln
