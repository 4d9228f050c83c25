#pragma once

#include <filesystem>
#include <string>

#include "document/known_hashes.hpp"

namespace kiln {

/// What a run need not work out again. Runs leave lines for each other, as one small file for each key.
struct Memory {
  std::filesystem::path folder;  ///< Empty if the run has no state.
  std::string programs;          ///< Stands for the content of kiln's binaries and of the plugins.
  bool recalls = true;
  KnownHashes hashes;

  std::string recall(const std::string& key) const;
  /// Never throws, since a line that is lost costs only time.
  void remember(const std::string& key, const std::string& line) const;
};

}  // namespace kiln
