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
#include <kiln/support/registry.hpp>
#include <kiln/support/text.hpp>

namespace kiln::save {

bool is_artifact(const std::filesystem::path& path) {
  if (places::is_file(path)) return true;
  // In a store, a folder appears file by file.
  return places::is_remote(path) ? places::is_folder(path) && holds_its_manifest(path) : has_manifest(path);
}

Versions::Versions(const std::filesystem::path& path) {
  std::map<std::uint64_t, std::filesystem::path, std::greater<>> numbered;
  for (const auto& entry : places::entries(path.parent_path())) {
    const std::string name = entry.filename();
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
    if (error == std::errc() && *end == '\0') numbered[number] = entry / path.filename();
  }
  for (const auto& [number, file] : numbered) {
    numbers.insert(number);
    next = std::max(next, number + 1);
    if (latest || !is_artifact(file)) continue;
    latest = file;
    latest_number = number;
  }
}

bool holds_same_files(const std::filesystem::path& version, const std::filesystem::path& staged) {
  const auto is_same = [&](const std::filesystem::path& file) {
    return places::is_file(version / file) && places::hash_of_bytes(version / file) == final_hash(staged / file);
  };
  return std::ranges::all_of(files_in(staged), is_same);
}

std::vector<std::filesystem::path> in_order_of_upload(const std::filesystem::path& staged,
                                                      const std::filesystem::path& main) {
  // A format writes a folder's main file after those that it names. Only the hidden manifest is later still.
  const auto rank = [&](const std::filesystem::path& file) {
    const bool is_model = registry::name_for_alias("format", file.extension()).has_value();
    return std::tuple(file == main, !file.filename().native().starts_with('.'), last_write_time(staged / file),
                      is_model);
  };
  auto files = files_in(staged);
  std::ranges::stable_sort(files, {}, rank);
  return files;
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
