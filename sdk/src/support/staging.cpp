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

/// With no lock, two runs could leave the main file of one beside the side file of the other.
void require_no_other_content(const fs::path& staged, const fs::path& published) {
  if (!places::exists(published) || places::hash_of_bytes(published) == final_hash(staged)) return;
  throw Error(display(published) + " would have to change at once with its main file, which a store cannot do",
              "set `versioned = true`");
}

}  // namespace

Staging::Staging(fs::path destination, IfHeld if_held) : destination_(std::move(destination)), if_held_(if_held) {
  destination_ = fs::absolute(places::located(destination_));
  if (places::is_remote(destination_)) {
    if (if_held == IfHeld::TryLater) places::identity(destination_);  // What the job sees now is what it may replace.
    claim_ = Claim::take_scratch();
    folder_ = claim_->new_subfolder();
    return;
  }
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
  if (places::is_remote(destination_)) return;
  for (const auto& entry : fs::recursive_directory_iterator(folder_)) sync(entry.path());
}

void Staging::publish(const std::function<void()>& confirm) {
  if (fs::is_directory(main_file())) {
    if (places::is_remote(destination_))
      throw Error("a store cannot replace the folder " + display(destination_) + " at once", "set `versioned = true`");
    if (confirm) confirm();
    publish_main_folder();
    return;
  }
  auto side_files = places::entries(folder_);
  std::erase(side_files, main_file());
  const auto beside = [&](const fs::path& file) { return destination_.parent_path() / file.filename(); };
  if (places::is_remote(destination_)) {
    for (const auto& file : side_files) require_no_other_content(file, beside(file));
  }
  for (const auto& file : side_files) publish_file(file, beside(file));
  publish_file(main_file(), destination_, confirm);
}

void Staging::publish_file(const fs::path& staged, const fs::path& published, const std::function<void()>& confirm) {
  if (places::is_remote(published)) {
    const bool waits = if_held_ == IfHeld::Wait;
    places::upload(staged, published, waits ? std::nullopt : std::optional(places::identity(published)), confirm);
    return;
  }
  sync(staged);
  copy_permissions(fs::exists(published) || fs::is_directory(destination_) ? published : destination_, staged);
  if (confirm) confirm();
  if (::rename(staged.c_str(), published.c_str()) != 0) throw file_error("replace", published);
  sync(published.parent_path());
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
  if (places::is_remote(folder)) return places::discard_uploads(folder);
  if (fs::exists(folder) && folder.parent_path().filename().string().starts_with(".kiln-"))
    Claim::take(folder.parent_path(), /*waits=*/false);
}

bool Staging::is_idle(const fs::path& destination) {
  if (places::is_remote(destination)) return true;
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
