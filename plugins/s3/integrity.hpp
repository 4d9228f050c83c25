#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "download.hpp"

namespace kiln::s3 {

/// Whether a downloaded file has the quickest checksum that the store has of its object. True if there is none.
/// `size_of_part` asks the store, and counts from 1.
bool is_intact(const std::filesystem::path& file, const Head& head,
               const std::function<std::uint64_t(int)>& size_of_part);

}  // namespace kiln::s3
