#include <set>

#include <kiln/support/places.hpp>

#include "remote.hpp"

namespace kiln::places {
namespace fs = std::filesystem;
namespace {

Remote& remote() { return Remote::instance(); }

Address address_in_store(const fs::path& path) {
  if (const auto address = Address::of(path)) return *address;
  throw Error(path.string() + " is in no store");
}

}  // namespace

bool is_remote(const fs::path& path) { return Address::of(path).has_value(); }

fs::path located(const fs::path& path) {
  const auto address = Address::of(path);
  if (!address) return path;
  return path.has_filename() ? address->path() : address->path() / "";
}

std::string full_name(const fs::path& path) {
  const auto address = Address::of(path);
  return address ? address->text() : fs::absolute(path).string();
}

bool exists(const fs::path& path) {
  const auto address = Address::of(path);
  return address ? remote().object_at(*address) || remote().is_folder(*address) : fs::exists(path);
}

bool is_visible(const fs::path& path) {
  std::error_code ignored;
  return is_remote(path) ? places::exists(path) : fs::exists(path, ignored);
}

bool is_file(const fs::path& path) {
  const auto address = Address::of(path);
  return address ? remote().object_at(*address) && !remote().is_folder(*address) : fs::is_regular_file(path);
}

bool is_folder(const fs::path& path) {
  const auto address = Address::of(path);
  return address ? remote().is_folder(*address) : fs::is_directory(path);
}

std::vector<fs::path> entries(const fs::path& folder) {
  std::set<fs::path> found;
  if (const auto address = Address::of(folder)) {
    const auto listing = remote().listing_of(*address);
    for (const auto& [name, object] : listing->objects) found.insert(address->path() / name);
    for (const auto& name : listing->folders) found.insert(address->path() / name);
  } else if (fs::is_directory(folder)) {
    found.insert(fs::directory_iterator(folder), {});
  }
  return {found.begin(), found.end()};
}

std::optional<Time> written(const fs::path& path) {
  const auto address = Address::of(path);
  if (!address) {
    std::error_code error;
    const auto time = fs::last_write_time(path, error);
    return error ? std::nullopt : std::optional<Time>(std::chrono::file_clock::to_sys(time));
  }
  const auto object = remote().object_at(*address);
  auto newest = object ? std::optional(object->written) : std::nullopt;
  if (!is_folder(path)) return newest;
  for (const auto& entry : entries(path)) newest = std::max(newest, written(entry));
  return newest;
}

std::string hash_of_bytes(const fs::path& file) {
  const auto address = Address::of(file);
  if (!address) return content_hash(file);
  return remote().present_object_at(*address).value_or(Store::Object()).content_hash;
}

void remove(const fs::path& file) {
  if (const auto address = Address::of(file)) {
    remote().remove(*address);
  } else {
    fs::remove(file);
  }
}

void download(const fs::path& object, const fs::path& file) {
  fs::create_directories(file.parent_path());
  remote().download(address_in_store(object), file);
}

void upload(const fs::path& file, const fs::path& object, const std::optional<std::string>& replaces,
            const std::function<void()>& confirm) {
  remote().upload(
      address_in_store(object),
      {.file = file, .content_hash = final_hash(file), .replaces = replaces, .confirm = confirm ? confirm : [] {}});
}

void discard_uploads(const fs::path& object) { remote().discard_uploads(address_in_store(object)); }

std::string identity(const fs::path& object) {
  return remote().object_at(address_in_store(object)).value_or(Store::Object()).identity;
}

void forget(const fs::path& folder) { remote().forget(address_in_store(folder)); }

void start_job() { remote().start_job(); }

void before_first_store(std::function<void()> discover) { remote().discover_stores = std::move(discover); }

void watch_transfers(std::function<void(const std::string&, std::uint64_t, std::uint64_t)> report) {
  remote().report_transfer = std::move(report);
}

}  // namespace kiln::places
