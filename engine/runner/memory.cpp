#include "runner/memory.hpp"

#include <fstream>
#include <iterator>

#include <kiln/staging.hpp>
#include <kiln/support/mapped_file.hpp>

namespace kiln {
namespace {

/// It covers the key too, so that a file under another's name says nothing.
std::string sealed(const std::string& key, const std::string& line) {
  return line + "\n" + text_hash(key + line) + "\n";
}

/// Not mapped, since another run may be writing over it.
std::string text_of(const std::filesystem::path& file) {
  if (places::is_remote(file)) return std::string(map_file(file).view);
  std::ifstream stream(file);
  return {std::istreambuf_iterator(stream), {}};
}

/// The seal shows a torn file. So on a disk it needs no sync, and no staging folder that a killed run would leave.
void store(const std::filesystem::path& file, const std::string& text) {
  if (places::is_remote(file)) return replace_file(file, text);
  std::filesystem::create_directories(file.parent_path());
  write_file(file, text);
}

std::string line_in(const std::filesystem::path& file, const std::string& key) {
  try {
    if (!places::is_file(file)) return {};
    const auto text = text_of(file);
    const auto line = text.substr(0, text.find('\n'));
    return text == sealed(key, line) ? line : "";
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace

std::string Memory::recall(const std::string& key) const {
  return recalls ? line_in(folder / text_hash(programs + key), programs + key) : "";
}

void Memory::remember(const std::string& key, const std::string& line) const {
  const auto file = folder / text_hash(programs + key);
  try {
    if (line_in(file, programs + key) != line) store(file, sealed(programs + key, line));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): writing the record meets the same, and warns
  }
}

}  // namespace kiln
