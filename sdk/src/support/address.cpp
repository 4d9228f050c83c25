#include "address.hpp"

#include <algorithm>
#include <cctype>

#include <kiln/support/store.hpp>

namespace kiln {
namespace {

constexpr std::string_view mount = "/:/";

/// A single letter would be a drive of Windows.
bool is_scheme(std::string_view text) {
  const auto fits = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '+' || letter == '-'; };
  return text.size() > 1 && std::isalpha(static_cast<unsigned char>(text.front())) != 0 &&
         std::ranges::all_of(text, fits);
}

}  // namespace

std::optional<Address> Address::of(const std::filesystem::path& path) {
  std::string_view text = path.native();
  const bool is_mounted = text.starts_with(mount);
  if (is_mounted) text.remove_prefix(mount.size());
  // One slash is enough, since that is all that Python's `Path` leaves of the two.
  const auto end = text.find(is_mounted ? "/" : ":/");
  if (end == std::string_view::npos || !is_scheme(text.substr(0, end))) return std::nullopt;

  Address address{std::string(text.substr(0, end)), std::string(text.substr(is_mounted ? end : end + 1))};
  std::ranges::transform(address.scheme, address.scheme.begin(), [](unsigned char c) { return std::tolower(c); });
  address.key = (std::filesystem::path(address.key).lexically_normal() / "").parent_path().relative_path();
  if (address.key.find(':') < std::min(address.key.find('/'), address.key.find('@')) &&
      address.key.find('@') != std::string::npos) {
    throw StoreError("an address has a password in it, which would be shown wherever the path is",
                     "remove it, and give credentials through the environment", Status::Invalid);
  }
  return address;
}

std::filesystem::path Address::path() const { return std::string(mount) + scheme + "/" + key; }

}  // namespace kiln
