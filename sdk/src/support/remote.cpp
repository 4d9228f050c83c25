#include "remote.hpp"

#include <algorithm>
#include <format>
#include <utility>

#include <sys/resource.h>

#include <kiln/support/registry.hpp>

namespace kiln {

namespace {

/// A distributed checkpoint may have thousands of files, and each download stays open.
void allow_many_files() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

Remote& Remote::instance() {
  static auto* const remote = new Remote;  // A store's library may not bear being torn down at the exit.
  return *remote;
}

Store& Remote::store_of(const Address& address) {
  if (address.key.empty())
    throw StoreError(address.text() + " names no bucket", "write " + address.text() + "BUCKET/KEY", Status::Invalid);
  auto& store = stores_[address.scheme];
  if (store) return *store;
  if (discover_stores) std::exchange(discover_stores, {})();
  if (const auto known = registry::names("store"); std::ranges::count(known, address.scheme) == 0) {
    throw StoreError(std::format("no plugin has a store for addresses that start with {}://", address.scheme),
                     "copy the file to a disk, or use a scheme that is installed: " + list_names(known),
                     Status::Invalid);
  }
  store = registry::create<Store>("store", address.scheme);
  return *store;
}

std::optional<Store::Object> Remote::object_at(const Address& address) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = objects_.find(address); known != objects_.end()) return known->second;
  const auto siblings = listings_.find(address.parent());
  if (address.is_top() || siblings == listings_.end()) return objects_[address] = present_object_at(address);
  const auto listed = siblings->second->objects.find(address.name());
  return objects_[address] = listed == siblings->second->objects.end() ? std::nullopt : std::optional(listed->second);
}

std::optional<Store::Object> Remote::present_object_at(const Address& address) {
  const std::scoped_lock lock(mutex_);
  auto& store = store_of(address);
  return address.is_top() ? std::nullopt : store.find(address.key);
}

bool Remote::is_folder(const Address& address) {
  const std::scoped_lock lock(mutex_);
  // Some tools mark a folder with an empty object of its name.
  if (const auto object = object_at(address); object && object->size > 0) return false;
  if (address.is_top()) return true;
  if (const auto siblings = listings_.find(address.parent()); siblings != listings_.end())
    return siblings->second->folders.contains(address.name());
  const auto below = listing_of(address);
  return !below->objects.empty() || !below->folders.empty();
}

std::shared_ptr<const Store::Listing> Remote::listing_of(const Address& address) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = listings_.find(address); known != listings_.end()) return known->second;
  auto listing = store_of(address).list(address.key);
  // As part of a path, these would lead elsewhere.
  for (const auto* name : {"", ".", ".."}) {
    listing.objects.erase(name);
    listing.folders.erase(name);
  }
  return listings_[address] = std::make_shared<const Store::Listing>(std::move(listing));
}

Store::Object Remote::required_object(const Address& address) {
  if (const auto object = object_at(address)) return *object;
  throw Error(is_folder(address) ? address.text() + " is not a regular file"
                                 : "cannot read " + address.text() + ": there is no such object");
}

Bytes Remote::map(const Address& address) {
  const std::scoped_lock lock(mutex_);
  const std::pair key(address, required_object(address).identity);
  downloads_.insert(last_jobs_downloads_.extract(key));
  if (!downloads_.contains(key)) {
    allow_many_files();
    auto fresh = std::make_shared<NamelessFile>();
    download(address, fresh->path());
    downloads_[key] = std::move(fresh);
  }
  return map_file(downloads_[key]->path());
}

void Remote::download(const Address& address, const std::filesystem::path& file) {
  const std::scoped_lock lock(mutex_);
  const auto object = required_object(address);
  if (!store_of(address).download(address.key, object, file, progress_of("downloading " + address.text(), object.size)))
    throw source_changed(address.text());
}

void Remote::upload(const Address& address, Store::Upload upload) {
  const std::scoped_lock lock(mutex_);
  upload.key = address.key;
  upload.progress = progress_of("uploading " + address.text(), std::filesystem::file_size(upload.file));
  const auto object = store_of(address).upload(upload);
  if (!object) throw overtaken(address.text());
  note_change(address, object);
}

void Remote::remove(const Address& address) {
  const std::scoped_lock lock(mutex_);
  store_of(address).remove(address.key);
  note_change(address, std::nullopt);
}

void Remote::discard_uploads(const Address& address) {
  const std::scoped_lock lock(mutex_);
  store_of(address).discard_uploads(address.key);
}

Store::Progress Remote::progress_of(std::string task, std::uint64_t size) const {
  return [this, task = std::move(task), size](std::uint64_t done) {
    if (report_transfer) report_transfer(task, done, size);
  };
}

void Remote::note_change(const Address& address, std::optional<Store::Object> object) {
  objects_[address] = std::move(object);
  for (auto inner = address; !inner.is_top(); inner = inner.parent()) listings_.erase(inner.parent());
}

void Remote::forget(const Address& folder) {
  const std::scoped_lock lock(mutex_);
  const auto is_below = [&](const auto& entry) { return (entry.first.text() + "/").starts_with(folder.text() + "/"); };
  std::erase_if(objects_, is_below);
  std::erase_if(listings_, is_below);
  listings_.erase(folder.parent());
}

void Remote::start_job() {
  const std::scoped_lock lock(mutex_);
  objects_.clear();
  listings_.clear();
  last_jobs_downloads_ = std::exchange(downloads_, {});
}

}  // namespace kiln
