#pragma once

// Folders that are published, and replaced, as one artifact.

#include <filesystem>
#include <vector>

namespace kiln {

/// Every file in a folder and below it, relative to the folder and in order. A link counts as a file.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder);

/// Whether a path lies below a folder, once links are followed. Neither need exist.
bool is_inside(const std::filesystem::path& path, const std::filesystem::path& folder);

/// Adds a hidden list of a folder's files to it, by which a later run knows that it may replace them.
void write_manifest(const std::filesystem::path& folder);

/// Whether a path is a folder that has such a list.
bool has_manifest(const std::filesystem::path& path);
/// Whether it also has every file on that list.
bool holds_its_manifest(const std::filesystem::path& path);

/// Throws, with the status Invalid, unless the path is free or is a folder with no file but those of its manifest,
/// and the run state in its `.kiln`.
void require_replaceable_folder(const std::filesystem::path& path);

}  // namespace kiln
