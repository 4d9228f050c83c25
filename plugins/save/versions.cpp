#include "versions.hpp"

#include <algorithm>
#include <charconv>
#include <format>
#include <map>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <kiln/support/error.hpp>
#include <kiln/support/folders.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/permissions.hpp>
#include <kiln/support/text.hpp>

namespace kiln::save {

bool is_artifact(const std::filesystem::path& path) {
  return std::filesystem::is_regular_file(path) || has_manifest(path);
}

Versions::Versions(const std::filesystem::path& path) {
  std::map<std::uint64_t, std::filesystem::path> numbered;
  if (!std::filesystem::exists(path.parent_path())) return;
  for (const auto& entry : std::filesystem::directory_iterator(path.parent_path())) {
    const std::string name = entry.path().filename();
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
    if (error == std::errc() && *end == '\0') numbered[number] = entry.path() / path.filename();
  }
  for (const auto& [number, file] : numbered) {
    next = number + 1;
    if (is_artifact(file)) latest = file;
  }
}

bool holds_same_files(const std::filesystem::path& version, const std::filesystem::path& staged) {
  return std::ranges::all_of(std::filesystem::directory_iterator(staged), [&](const std::filesystem::path& file) {
    const auto twin = version / file.filename();
    return is_artifact(twin) && content_hash(twin) == content_hash(file);
  });
}

void require_room_above(const std::filesystem::path& model_folder) {
  constexpr std::uint64_t is_mount_root = 0x2000;  // STATX_ATTR_MOUNT_ROOT of Linux 5.8, which older headers lack.
  struct statx status{};
  if (::statx(AT_FDCWD, model_folder.c_str(), 0, 0, &status) != 0) return;
  const bool is_mounted = (status.stx_attributes & is_mount_root) != 0;
  if (!is_mounted && ::access(model_folder.parent_path().c_str(), W_OK) == 0) return;
  throw Error(
      std::format("a version is prepared beside {}, where no server looks for one, but that folder {}",
                  display(model_folder), is_mounted ? "is a mount of its own" : "is in one that kiln cannot write"),
      "mount, or let kiln write, the folder above it");
}

void inherit_permissions(const std::filesystem::path& latest, const std::filesystem::path& staged) {
  for (const auto& file : std::filesystem::directory_iterator(staged)) {
    const auto twin = latest.parent_path() / file.path().filename();
    copy_permissions(std::filesystem::exists(twin) ? twin : latest, file);
  }
  copy_permissions(latest.parent_path(), staged);
}

}  // namespace kiln::save
