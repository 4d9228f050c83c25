#include "claim.hpp"

#include <format>
#include <map>
#include <random>

#include <sys/file.h>
#include <sys/stat.h>

#include <kiln/support/mapped_file.hpp>

#include "descriptor.hpp"

namespace kiln {

std::filesystem::path Claim::folder_for(const std::filesystem::path& destination) {
  return destination.parent_path() / (".kiln-" + text_hash(destination.filename().string()).substr(0, 12));
}

std::shared_ptr<Claim> Claim::take(const std::filesystem::path& folder, bool waits) {
  static std::map<std::filesystem::path, std::weak_ptr<Claim>> held;
  std::erase_if(held, [](const auto& entry) { return entry.second.expired(); });
  for (const auto& [own, claim] : held) {
    if (std::error_code ignored; std::filesystem::equivalent(own, folder, ignored)) return claim.lock();
  }

  const auto claim = std::make_shared<Claim>(folder);
  // The last holder removes the folder as it leaves, which may happen between any two of these steps.
  constexpr int most_attempts = 1000;
  for (int attempt = 0; attempt < most_attempts; ++attempt) {
    if (!claim->open_lock_file()) continue;
    const int failure = ::flock(claim->descriptor_, LOCK_EX | (waits ? 0 : LOCK_NB)) == 0 ? 0 : errno;
    if (failure == EWOULDBLOCK) return nullptr;
    if (failure == EINTR || !claim->is_lock_file_current()) continue;
    // Any other failure is a file system without locks, where what looks left over may be another run's.
    if (failure == 0) claim->clear_leftovers();
    claim->is_held_ = true;
    held[folder] = claim;
    return claim;
  }
  throw file_error("write in the folder", folder.parent_path(), ENOENT);
}

std::shared_ptr<Claim> Claim::take_scratch() {
  constexpr std::string_view prefix = ".kiln-scratch-";
  const auto parent = std::filesystem::temp_directory_path();
  std::error_code ignored;
  for (const std::filesystem::path& other : std::filesystem::directory_iterator(parent, ignored)) {
    struct stat status{};
    if (other.filename().native().starts_with(prefix) && ::lstat(other.c_str(), &status) == 0 &&
        S_ISDIR(status.st_mode) && status.st_uid == ::geteuid())
      take(other, /*waits=*/false);
  }
  std::random_device random;
  const auto folder = parent / std::format("{}{:08x}{:08x}", prefix, random(), random());
  auto claim = take(folder, /*waits=*/true);
  std::filesystem::permissions(folder, std::filesystem::perms::owner_all);
  return claim;
}

Claim::~Claim() {
  if (is_held_) {
    ::unlink(lock_file().c_str());
    ::rmdir(folder_.c_str());
  }
  for (const auto& parent : made_parents_) ::rmdir(parent.c_str());  // Only if nothing was published in it.
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::filesystem::path Claim::new_subfolder() const {
  for (int number = 0;; ++number) {
    const auto subfolder = folder_ / std::to_string(number);
    if (::mkdir(subfolder.c_str(), 0777) == 0) return subfolder;
    if (errno != EEXIST) throw file_error("write in the folder", folder_.parent_path());
  }
}

bool Claim::open_lock_file() {
  const auto parent = folder_.parent_path();
  std::error_code error;
  for (auto missing = parent; !missing.empty() && !std::filesystem::exists(missing, error) && !error;
       missing = missing.parent_path())
    made_parents_.push_back(missing);
  std::filesystem::create_directories(parent, error);
  if (error && error.value() != ENOENT) throw file_error("create the folder", parent, error.value());
  if (std::filesystem::is_symlink(folder_, error)) throw Error(display(folder_) + " is a link", "remove it");

  if (descriptor_ >= 0) ::close(descriptor_);
  const bool has_folder = ::mkdir(folder_.c_str(), 0777) == 0 || errno == EEXIST;
  descriptor_ = has_folder ? ::open(lock_file().c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666) : -1;
  if (descriptor_ >= 0 || errno == ENOENT) return descriptor_ >= 0;
  const int cause = errno;
  ::rmdir(folder_.c_str());
  throw file_error("write in the folder", parent, cause);
}

bool Claim::is_lock_file_current() const {
  struct stat locked{};
  struct stat named{};
  return ::fstat(descriptor_, &locked) == 0 && ::stat(lock_file().c_str(), &named) == 0 &&
         locked.st_ino == named.st_ino;
}

void Claim::clear_leftovers() const {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    if (entry.path() != lock_file()) std::filesystem::remove_all(entry.path(), ignored);
  }
}

}  // namespace kiln
