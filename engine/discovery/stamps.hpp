#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <kiln/support/text.hpp>

namespace kiln {

/// What a plugin says of one thing that it provides.
struct Stamp {
  std::string build;  ///< The SDK, LibTorch and C++ ABI that it was built for.
  std::string kind;
  std::string name;
  Names aliases;
};

/// Reads a library's stamps as data, so that none of its code runs. Empty if it is no plugin.
std::vector<Stamp> read_stamps(const std::filesystem::path& library);

}  // namespace kiln
