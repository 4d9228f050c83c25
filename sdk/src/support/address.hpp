#pragma once

#include <compare>
#include <filesystem>
#include <optional>
#include <string>

namespace kiln {

/// A place in a store.
struct Address {
  /// Nothing for a path on a disk.
  static std::optional<Address> of(const std::filesystem::path& path);

  std::string text() const { return scheme + "://" + key; }
  std::filesystem::path path() const;
  /// Whether it is a whole bucket, or less.
  bool is_top() const { return key.find('/') == std::string::npos; }
  Address parent() const { return {scheme, key.substr(0, key.rfind('/'))}; }
  std::string name() const { return key.substr(key.rfind('/') + 1); }

  auto operator<=>(const Address&) const = default;

  std::string scheme;
  std::string key;
};

}  // namespace kiln
