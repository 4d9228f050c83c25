#pragma once

// Values as a pipeline file spells them.

#include <filesystem>
#include <string>

#include <kiln/support/json.hpp>
#include <kiln/support/places.hpp>
#include <kiln/support/text.hpp>

namespace kiln::commands {

inline std::string quoted_text(const std::string& text) {
  std::string escaped;
  for (const char letter : text) escaped.append(letter == '$' ? 2 : 1, letter);
  return dump(Json(escaped));
}

/// Paths in a pipeline start at its own folder. Unless it is printed to a file right here, only absolute ones are safe.
inline std::string quoted_path(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const bool is_saved_here = fs::canonical("/proc/self/fd/1", ignored).parent_path() == fs::current_path();
  return quoted_text(is_saved_here && !places::is_remote(path) ? path.string() : places::full_name(path));
}

}  // namespace kiln::commands
