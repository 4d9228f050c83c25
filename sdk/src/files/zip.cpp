#include "files/zip.hpp"

#include <algorithm>
#include <format>
#include <optional>

#include <libdeflate.h>

#include <kiln/parallel.hpp>

#include "files/cursor.hpp"

namespace kiln {
namespace {

constexpr std::uint16_t stored = 0;
constexpr std::uint16_t deflated = 8;
constexpr std::uint64_t best_deflate_ratio = 1032;

void expect_signature(Cursor& cursor, std::string_view signature) {
  if (cursor.take(4) != signature) throw Error("a zip record is not where the directory says");
}

struct Directory {
  std::uint64_t entries = 0, offset = 0;
};

Directory locate_directory(std::string_view file, std::size_t end_record) {
  constexpr std::size_t locator_size = 20;
  if (end_record >= locator_size && file.substr(end_record - locator_size).starts_with("PK\6\7")) {
    Cursor zip64(file, Cursor(file, end_record - locator_size + 8).read<std::uint64_t>());
    expect_signature(zip64, "PK\6\6");
    zip64.take(28);
    const auto entries = zip64.read<std::uint64_t>();
    zip64.take(8);
    return {entries, zip64.read<std::uint64_t>()};
  }
  return {Cursor(file, end_record + 10).read<std::uint16_t>(), Cursor(file, end_record + 16).read<std::uint32_t>()};
}

/// Fields that overflow 32 bits hold a marker, and have their values in an extra field, in order.
void widen(std::string_view extra_fields, std::initializer_list<std::uint64_t*> fields) {
  for (Cursor extra(extra_fields); extra.remaining() >= 4;) {
    const auto id = extra.read<std::uint16_t>();
    Cursor values(extra.counted<std::uint16_t>());
    for (auto* field : fields) {
      if (id == 1 && *field == 0xFFFFFFFF) *field = values.read<std::uint64_t>();
    }
  }
}

Bytes inflate(std::string_view compressed, std::uint64_t size) {
  if (size / best_deflate_ratio > compressed.size()) throw Error("its size is impossible");
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  std::string plain(size, '\0');
  if (libdeflate_deflate_decompress(decompressor.get(), compressed.data(), compressed.size(), plain.data(), size,
                                    nullptr) != LIBDEFLATE_SUCCESS) {
    throw Error("it does not decompress");
  }
  return Bytes::owning(std::move(plain));
}

}  // namespace

ZipArchive::ZipArchive(Bytes file) : file_(std::move(file)) {
  constexpr std::size_t end_record_size = 22;
  constexpr std::size_t longest_comment = 0xFFFF;
  const auto tail_start = file_.view.size() - std::min(file_.view.size(), end_record_size + longest_comment);
  const auto found = file_.view.substr(tail_start).rfind("PK\5\6");
  if (found == std::string_view::npos || tail_start + found + end_record_size > file_.view.size()) throw CutShort();
  try {
    const auto directory = locate_directory(file_.view, tail_start + found);
    read_directory(directory.offset, directory.entries);
  } catch (const Error&) {
    throw Error("its zip directory is damaged", "copy or save the file again");
  }
}

void ZipArchive::read_directory(std::uint64_t offset, std::uint64_t count) {
  Cursor cursor(file_.view, offset);
  for (std::uint64_t i = 0; i < count; ++i) {
    Entry entry;
    expect_signature(cursor, "PK\1\2");
    cursor.take(4);
    entry.flags = cursor.read<std::uint16_t>();
    entry.method = cursor.read<std::uint16_t>();
    cursor.take(4);
    entry.crc = cursor.read<std::uint32_t>();
    entry.stored_size = cursor.read<std::uint32_t>();
    entry.size = cursor.read<std::uint32_t>();
    const auto name_size = cursor.read<std::uint16_t>();
    const auto extra_size = cursor.read<std::uint16_t>();
    const auto comment_size = cursor.read<std::uint16_t>();
    cursor.take(8);
    entry.header_offset = cursor.read<std::uint32_t>();
    std::string name(cursor.take(name_size));
    widen(cursor.take(extra_size), {&entry.size, &entry.stored_size, &entry.header_offset});
    cursor.take(comment_size);

    std::ranges::replace(name, '\\', '/');
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    has_checksums_ = has_checksums_ || entry.crc != 0;
    entries_[name] = entry;
  }
}

bool ZipArchive::enter_folder_of(std::string_view marker) {
  std::optional<std::string> shortest;
  for (const auto& [name, entry] : entries_) {
    const auto folder = name.substr(0, name.rfind('/') + 1);
    if (name.substr(folder.size()) == marker && (!shortest || folder.size() < shortest->size())) shortest = folder;
  }
  root_ = shortest.value_or(root_);
  return shortest.has_value();
}

Names ZipArchive::names() const {
  Names found;
  for (const auto& [name, entry] : entries_) {
    if (name.starts_with(root_)) found.push_back(name.substr(root_.size()));
  }
  std::ranges::sort(found, {}, [&](const std::string& name) { return entries_.at(root_ + name).header_offset; });
  return found;
}

Bytes ZipArchive::read(const std::string& name) const {
  const auto found = entries_.find(root_ + name);
  if (found == entries_.end()) throw Error(std::format("its entry `{}` is missing", name), "save the file again");
  const Entry& entry = found->second;
  if ((entry.flags & 1U) != 0 || (entry.method != stored && entry.method != deflated)) {
    throw Error(std::format("its entry `{}` is encrypted, or compressed in a way that PyTorch does not read", name),
                "zip it again with deflate and no password");
  }
  try {
    auto bytes = extract(entry);
    // PyTorch can be told to write no checksums at all.
    if (has_checksums_ && libdeflate_crc32(0, bytes.view.data(), bytes.view.size()) != entry.crc) {
      throw Error(entry.crc == 0 ? "it was never filled in, as under torch.serialization.skip_data"
                                 : "its CRC checksum does not match");
    }
    release_pages(bytes.view);
    return bytes;
  } catch (const Error& error) {
    throw Error(std::format("its entry `{}` is damaged: {}", name,
                            error.status() == Status::TryLater ? "it lies beyond the end" : error.what()),
                "copy or save the file again");
  }
}

std::map<std::string, Bytes> ZipArchive::read_folder(const std::string& folder) const {
  std::map<std::string, Bytes> found;
  std::vector<decltype(found)::iterator> in_order;
  for (const auto& name : names()) {
    if (name.starts_with(folder)) in_order.push_back(found.try_emplace(name.substr(folder.size())).first);
  }
  for_each_in_parallel(in_order.size(),
                       [&](std::size_t i) { in_order[i]->second = read(folder + in_order[i]->first); });
  return found;
}

Bytes ZipArchive::extract(const Entry& entry) const {
  // Only the local header knows its own padding, and only the directory knows the sizes.
  Cursor header(file_.view, entry.header_offset);
  expect_signature(header, "PK\3\4");
  header.take(22);
  const std::size_t name_size = header.read<std::uint16_t>();
  header.take(name_size + header.read<std::uint16_t>());
  const auto data = file_.slice(header.position(), entry.stored_size);
  return entry.method == deflated ? inflate(data.view, entry.size) : data;
}

}  // namespace kiln
