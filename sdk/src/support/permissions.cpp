#include <string>

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <kiln/support/permissions.hpp>

namespace kiln {
namespace {

void copy_access_list(const char* old, const char* fresh) {
  constexpr auto name = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const auto size = ::getxattr(old, name, list.data(), list.size());
  if (size < 0) {
    ::removexattr(fresh, name);
  } else {
    ::setxattr(fresh, name, list.data(), static_cast<std::size_t>(size), 0);
  }
}

}  // namespace

void copy_permissions(const std::filesystem::path& old, const std::filesystem::path& fresh) {
  struct stat status{};
  if (::stat(old.c_str(), &status) != 0) return;
  const bool keeps_group = ::chown(fresh.c_str(), status.st_uid, status.st_gid) == 0 ||
                           ::chown(fresh.c_str(), static_cast<uid_t>(-1), status.st_gid) == 0;
  auto mode = status.st_mode & (ACCESSPERMS | (S_ISDIR(status.st_mode) ? S_ISGID : 0U));
  if (!keeps_group) mode &= ~static_cast<mode_t>(S_IRWXG) | (mode & S_IRWXO) << 3U;
  copy_access_list(old.c_str(), fresh.c_str());
  ::chmod(fresh.c_str(), mode);  // It fails only on a file system that has no modes.
}

}  // namespace kiln
