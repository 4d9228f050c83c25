#pragma once

#include <filesystem>

namespace kiln {

/// The folder of the worker, the built-in plugins and the Python package. It moves with the programs.
inline std::filesystem::path private_folder() {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return folder.filename() == "kiln" ? folder : folder.parent_path() / "lib/kiln";
}

}  // namespace kiln
