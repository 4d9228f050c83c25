#pragma once

// Keeping a private artifact private when it is replaced.

#include <filesystem>

namespace kiln {

/// Gives a new file or folder the owner, group, mode and access list of the one that it succeeds, if that exists.
/// Where the group cannot be kept, the new one's group gets no more than others do.
void copy_permissions(const std::filesystem::path& old, const std::filesystem::path& fresh);

}  // namespace kiln
