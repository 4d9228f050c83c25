#pragma once

#include <map>
#include <memory>
#include <mutex>

#include <kiln/support/mapped_file.hpp>
#include <kiln/support/store.hpp>

#include "address.hpp"
#include "scratch_copy.hpp"

namespace kiln {

/// The stores of this process, with what they have answered during the job, and what has been downloaded.
class Remote {
 public:
  static Remote& instance();

  std::optional<Store::Object> object_at(const Address& address);
  /// Asks again, and leaves what the job has seen as it is.
  std::optional<Store::Object> present_object_at(const Address& address);
  bool is_folder(const Address& address);
  std::shared_ptr<const Store::Listing> listing_of(const Address& address);

  Bytes map(const Address& address);
  void download(const Address& address, const std::filesystem::path& file);
  /// Fills in the upload's key and its progress.
  void upload(const Address& address, Store::Upload upload);
  void remove(const Address& address);
  void discard_uploads(const Address& address);

  void forget(const Address& folder);
  void start_job();

  std::function<void()> discover_stores;
  std::function<void(const std::string&, std::uint64_t, std::uint64_t)> report_transfer;

 private:
  Store& store_of(const Address& address);
  Store::Object required_object(const Address& address);
  Store::Progress progress_of(std::string task, std::uint64_t size) const;
  void note_change(const Address& address, std::optional<Store::Object> object);

  std::recursive_mutex mutex_;
  std::map<std::string, std::shared_ptr<Store>> stores_;
  std::map<Address, std::optional<Store::Object>> objects_;
  std::map<Address, std::shared_ptr<const Store::Listing>> listings_;
  /// By address and identity. The jobs of a sweep mostly share their model file.
  std::map<std::pair<Address, std::string>, std::shared_ptr<NamelessFile>> downloads_, last_jobs_downloads_;
};

}  // namespace kiln
