#pragma once

// A place other than a disk that pipelines read from and publish to, under addresses such as `s3://bucket/key`.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include <kiln/support/error.hpp>

namespace kiln {

/// A store cannot be reached or used. Give it the status TryLater if that may pass, and otherwise Invalid.
class StoreError : public Error {
 public:
  using Error::Error;
};

/// Holds objects under keys. Register one with KILN_STORE. A key is all of an address after its `://`, so it starts
/// with the bucket or host, and it never ends in `/`. kiln makes one call at a time.
class Store {
 public:
  /// What a store can say of an object without sending it.
  struct Object {
    std::string identity;  ///< Differs once the content does. It is never empty.
    std::uint64_t size = 0;
    std::chrono::system_clock::time_point written;
    std::string content_hash;  ///< That which `upload` was given. A listing may leave it out.
  };

  /// What lies directly below a key, by name.
  struct Listing {
    std::map<std::string, Object> objects;
    std::set<std::string> folders;
  };

  /// Takes the number of bytes moved so far. Call it only on the thread that started the transfer.
  using Progress = std::function<void(std::uint64_t)>;

  /// A file that is to become an object.
  struct Upload {
    std::filesystem::path file;
    std::string key;
    std::string content_hash;  ///< To be kept with the object.
    /// If it is set, the write may take the place only of the object with this identity. An empty one means no object.
    std::optional<std::string> replaces;
    /// Call it as late as possible before the object appears. It throws to call the upload off.
    std::function<void()> confirm;
    Progress progress;
  };

  virtual ~Store() = default;

  /// Nothing if there is no such object.
  virtual std::optional<Object> find(const std::string& key) = 0;
  /// All of it, however long. It is empty if there is nothing.
  virtual Listing list(const std::string& key) = 0;
  /// Writes the content into a file, and checks it. Returns false if the key no longer has that object.
  virtual bool download(const std::string& key, const Object& object, const std::filesystem::path& file,
                        const Progress& progress) = 0;
  /// Makes the object appear whole, or not at all. Returns nothing if the condition of `replaces` does not hold.
  virtual std::optional<Object> upload(const Upload& upload) = 0;
  /// It is no error if there is no such object.
  virtual void remove(const std::string& key) = 0;
  /// Frees whatever unfinished uploads to a key still hold. It never throws.
  virtual void discard_uploads(const std::string& /*key*/) {}
};

}  // namespace kiln
