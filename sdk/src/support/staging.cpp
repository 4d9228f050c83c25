#include <cstdio>
#include <utility>
#include <vector>

#include <kiln/staging.hpp>
#include <kiln/support/folders.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/permissions.hpp>

#include "claim.hpp"
#include "descriptor.hpp"

namespace kiln {
namespace fs = std::filesystem;
namespace {

void sync(const fs::path& path) {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(Descriptor(path).number()) != 0 && errno != EINVAL) throw file_error("write", path);
}

/// Puts a folder in the place of another in one step, and that one in its place.
void exchange_folders(const fs::path& staged, const fs::path& published) {
  if (::renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, published.c_str(), RENAME_EXCHANGE) == 0) return;
  if (errno != EINVAL && errno != ENOSYS) throw file_error("replace", published);
  throw Error(display(published) + " is on a file system that cannot replace a folder in one step",
              "set `versioned = true`, or remove the folder first");
}

}  // namespace

Staging::Staging(fs::path destination, IfHeld if_held) : destination_(std::move(destination)) {
  destination_ = fs::absolute(destination_);
  claim_ = Claim::take(Claim::folder_for(destination_), if_held == IfHeld::Wait);
  if (!claim_)
    throw Error("another run is writing " + display(destination_), "try again when it has finished", Status::TryLater);
  folder_ = claim_->new_subfolder();
  // What will replace a private file is private meanwhile too.
  if (std::error_code ignored; fs::is_regular_file(destination_, ignored) || has_manifest(destination_))
    fs::permissions(folder_, fs::perms::owner_all, ignored);
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Staging::sync_files() const {
  for (const auto& entry : fs::recursive_directory_iterator(folder_)) sync(entry.path());
}

void Staging::publish() {
  if (fs::is_directory(main_file())) {
    publish_main_folder();
    return;
  }
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder_)) {
    if (entry.path() != main_file()) files.push_back(entry.path());
  }
  files.push_back(main_file());
  for (const auto& file : files) {
    const auto published = destination_.parent_path() / file.filename();
    sync(file);
    copy_permissions(fs::exists(published) ? published : destination_, file);
    if (::rename(file.c_str(), published.c_str()) != 0) throw file_error("replace", published);
    sync(destination_.parent_path());
  }
}

void Staging::publish_main_folder() {
  sync_files();
  require_replaceable_folder(destination_);
  copy_permissions(destination_, main_file());
  for (const auto& entry : fs::recursive_directory_iterator(main_file()))
    copy_permissions(destination_ / entry.path().lexically_relative(main_file()), entry);
  // A plain rename takes the place of nothing, or of an empty folder.
  if (::rename(main_file().c_str(), destination_.c_str()) != 0) exchange_folders(main_file(), destination_);
  sync(destination_.parent_path());
}

void Staging::publish_as_folder(const fs::path& name) {
  sync_files();
  sync(folder_);
  const auto published = destination_.parent_path() / name;
  fs::create_directories(published.parent_path());
  if (::rename(folder_.c_str(), published.c_str()) != 0) throw file_error("create the folder", published);
  folder_.clear();  // Its name is free for another now.
  sync(published.parent_path());
}

void Staging::clear_abandoned(const fs::path& folder) {
  if (fs::exists(folder) && folder.parent_path().filename().string().starts_with(".kiln-"))
    Claim::take(folder.parent_path(), /*waits=*/false);
}

bool Staging::is_idle(const fs::path& destination) {
  const auto folder = Claim::folder_for(destination);
  return !fs::exists(folder) || Claim::take(folder, /*waits=*/false);
}

void replace_file(const fs::path& path, std::string_view bytes) {
  // A rename would replace a link such as /dev/stdout, or a pipe, and not write to it.
  if (fs::is_symlink(path) || fs::is_other(path)) {
    write_file(path, bytes);
    return;
  }
  Staging staging(path, Staging::IfHeld::Wait);
  write_file(staging.main_file(), bytes);
  staging.publish();
}

}  // namespace kiln
