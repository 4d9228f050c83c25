#pragma once

#include <filesystem>
#include <string>

#include <kiln/support/text.hpp>

namespace kiln {

/// The paths that a pattern matches from a folder, spelled as the pattern is, with 900 before 1000.
/// `**` stands for any folders. No wildcard matches a hidden name, and a part that exists as it is written is no
/// pattern.
Names expand_glob(const std::filesystem::path& folder, const std::string& pattern);

/// How a variable has chosen its path.
struct Pick {
  std::string folder;
  std::string pattern;
  bool is_by_time = false;
  std::string chosen;  ///< The last of the matches at the time.

  /// Those that there are now, in the order of their names or their times.
  Names matches() const;
};

}  // namespace kiln
