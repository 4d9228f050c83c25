#pragma once

#include <filesystem>

namespace kiln {

/// Has a plugin, or a folder of them, searched for stores if an address is ever used.
void seek_stores_in(const std::filesystem::path& path);

}  // namespace kiln
