#include "discovery/stamps.hpp"

#include <elf.h>

#include <kiln/support/error.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/plugin.hpp>

namespace kiln {
namespace {

template <class Record>
Record record_at(const Bytes& file, std::size_t offset) {
  Record record{};
  file.slice(offset, sizeof record).view.copy(reinterpret_cast<char*>(&record), sizeof record);
  return record;
}

// Boost.DLL lists a file's sections, but does not read them.
std::string_view section_named(const Bytes& file, std::string_view name) {
  if (!file.view.starts_with(ELFMAG)) return {};
  const auto header = record_at<Elf64_Ehdr>(file, 0);
  const auto section = [&](std::size_t index) {
    return record_at<Elf64_Shdr>(file, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  const auto content = [&](const Elf64_Shdr& entry) { return file.slice(entry.sh_offset, entry.sh_size).view; };
  const auto names = content(section(header.e_shstrndx));
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const auto own = names.substr(section(index).sh_name);
    if (own.substr(0, own.find('\0')) == name) return content(section(index));
  }
  return {};
}

std::string field(const std::string& stamp, const std::string& key) {
  for (const auto& part : split(stamp, ';')) {
    if (part.starts_with(key + "=")) return part.substr(key.size() + 1);
  }
  return {};
}

}  // namespace

std::vector<Stamp> read_stamps(const std::filesystem::path& library) {
  const auto file = map_file(library);
  std::string_view section;
  try {
    section = section_named(file, KILN_STAMP_SECTION);
  } catch (const std::exception&) {
    throw Error(display(library) + " is a damaged library", "build or copy it again");
  }
  std::vector<Stamp> stamps;
  for (const auto& text : split(section, '\0')) {
    if (text.empty()) continue;
    stamps.push_back({text.substr(0, text.find(";kind=")), field(text, "kind"), field(text, "name"),
                      split(field(text, "aliases"), ' ')});
  }
  return stamps;
}

}  // namespace kiln
