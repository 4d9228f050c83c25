#include "files/zip.hpp"

#include <algorithm>
#include <format>
#include <optional>

#include <libdeflate.h>

#include <kiln/limits.hpp>
#include <kiln/parallel.hpp>

#include "files/cursor.hpp"

namespace kiln {
namespace {

constexpr std::uint16_t stored = 0;
constexpr std::uint16_t deflated = 8;
constexpr std::uint64_t best_deflate_ratio = 1032;
constexpr std::size_t huge_page = std::size_t{2} << 20U;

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

std::string with_slashes(std::string_view name) {
  std::string text(name);
  std::ranges::replace(text, '\\', '/');
  return text;
}

/// Where an entry's data starts, after padding that only its own header knows. No checksum covers a name, so the
/// two copies of it must agree.
std::uint64_t data_offset(std::string_view file, std::uint64_t header_offset, const std::string& name) {
  Cursor header(file, header_offset);
  expect_signature(header, "PK\3\4");
  header.take(22);
  const auto name_size = header.read<std::uint16_t>();
  const auto extra_size = header.read<std::uint16_t>();
  if (with_slashes(header.take(name_size)) != name) throw Error("an entry has two names");
  return header.position() + extra_size;
}

Bytes inflate(std::string_view compressed, std::uint64_t size) {
  if (size / best_deflate_ratio > compressed.size()) throw Error("its size is impossible");
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  // Left untouched, the memory for a size that is a lie costs nothing.
  const std::shared_ptr<char> plain(static_cast<char*>(::operator new(size)),
                                    [](char* bytes) { ::operator delete(bytes); });
  if (libdeflate_deflate_decompress(decompressor.get(), compressed.data(), compressed.size(), plain.get(), size,
                                    nullptr) != LIBDEFLATE_SUCCESS) {
    throw Error("it does not decompress");
  }
  return {{plain.get(), size}, plain};
}

}  // namespace

ZipArchive::ZipArchive(Bytes file) : file_(std::move(file)) {
  constexpr std::size_t end_record_size = 22;
  constexpr std::size_t longest_comment = 0xFFFF;
  const auto tail_start = file_.view.size() - std::min(file_.view.size(), end_record_size + longest_comment);
  const auto found = file_.view.substr(tail_start).rfind("PK\5\6");
  if (found == std::string_view::npos || tail_start + found + end_record_size > file_.view.size()) throw CutShort();
  const auto end_record = tail_start + found;
  Directory directory;
  try {
    directory = locate_directory(file_.view, end_record);
    if (directory.entries <= limits::zip_entries) read_directory(directory.offset, directory.entries);
  } catch (const Error&) {
    // A record that does not end the file belongs to a zip inside it, as the sample inputs of a .pt2 are.
    const auto comment_size = Cursor(file_.view, end_record + end_record_size - 2).read<std::uint16_t>();
    if (end_record + end_record_size + comment_size < file_.view.size()) throw CutShort();
    throw Error("its zip directory is damaged", "copy or save the file again");
  }
  if (directory.entries > limits::zip_entries)
    throw limits::exceeded(std::format("it has more than {} entries", limits::zip_entries));
  check_unpacked_size();
}

void ZipArchive::check_unpacked_size() const {
  // Counted as a whole, since entries can be made to share their data.
  const auto most = limits::expanded_bytes(file_.view.size());
  std::uint64_t total = 0;
  for (const auto& [name, entry] : entries_) {
    total += std::min(std::max(entry.size, entry.stored_size), most + 1);
    if (total > most) throw limits::exceeded("it unpacks to more than " + format_bytes(most));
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
    std::uint64_t header_offset = cursor.read<std::uint32_t>();
    const auto name = with_slashes(cursor.take(name_size));
    widen(cursor.take(extra_size), {&entry.size, &entry.stored_size, &header_offset});
    cursor.take(comment_size);

    entry.offset = data_offset(file_.view, header_offset, name);
    // Reading the header may have mapped a huge page.
    release_pages(file_.view.substr(header_offset, std::min(entry.stored_size, huge_page)));
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    has_checksums_ = has_checksums_ || entry.crc != 0;
    entries_[name] = entry;
  }
  if (cursor.take(4) == "PK\1\2") throw Error("it has more entries than it counts");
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
  std::vector<std::pair<std::uint64_t, std::string_view>> placed;
  for (const auto& [name, entry] : entries_) {
    if (name.starts_with(root_)) placed.emplace_back(entry.offset, name);
  }
  std::ranges::sort(placed);
  Names found;
  for (const auto& [offset, name] : placed) found.emplace_back(name.substr(root_.size()));
  return found;
}

Bytes ZipArchive::read(const std::string& name, bool is_checked) const {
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
    if (is_checked && has_checksums_ && libdeflate_crc32(0, bytes.view.data(), bytes.view.size()) != entry.crc) {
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
  if (entry.method == stored && entry.stored_size != entry.size) throw Error("the directory gives it two sizes");
  const auto data = file_.slice(entry.offset, entry.stored_size);
  return entry.method == deflated ? inflate(data.view, entry.size) : data;
}

}  // namespace kiln
