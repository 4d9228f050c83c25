#pragma once

#include <filesystem>
#include <string>

namespace kiln {

/// Lines that runs leave for each other, as one small file for each key.
struct ProofMemory {
  std::filesystem::path folder;  ///< Empty if the run has no state.
  std::string programs;          ///< Stands for the content of kiln's binaries and of the plugins.
  bool recalls = true;

  std::string recall(const std::string& key) const;
  /// Never throws, since a line that is lost costs only time.
  void remember(const std::string& key, const std::string& line) const;
};

}  // namespace kiln
