#include "runner/memory.hpp"

#include <kiln/staging.hpp>
#include <kiln/support/mapped_file.hpp>

namespace kiln {
namespace {

/// It covers the key too, so that a file under another's name says nothing.
std::string sealed(const std::string& key, const std::string& line) {
  return line + "\n" + text_hash(key + line) + "\n";
}

std::string line_in(const std::filesystem::path& file, const std::string& key) {
  try {
    if (!places::is_file(file)) return {};
    const auto bytes = map_file(file);
    const std::string line(bytes.view.substr(0, bytes.view.find('\n')));
    return bytes.view == sealed(key, line) ? line : "";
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
    if (line_in(file, programs + key) != line) replace_file(file, sealed(programs + key, line));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): writing the record meets the same, and warns
  }
}

}  // namespace kiln
