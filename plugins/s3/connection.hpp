#pragma once

#include <memory>
#include <string>

#include <aws/s3/S3Client.h>

#include <kiln/support/store.hpp>

namespace kiln::s3 {

/// Requests that a transfer has under way at a time.
inline constexpr unsigned lanes = 8;

/// A key as the store gets it, taken apart.
struct Location {
  explicit Location(const std::string& whole);

  /// A request for this object.
  template <class Request>
  Request request() const {
    Request made;
    made.SetBucket(bucket);
    made.SetKey(key);
    return made;
  }
  std::string address() const { return "s3://" + bucket + "/" + key; }

  std::string bucket;
  std::string key;
};

/// A client with the SDK's standard credentials, region, endpoint and retries.
std::unique_ptr<Aws::S3::S3Client> connect();

/// Whether the SDK's setting `response_checksum_validation` leaves checks on.
bool wants_checks();

inline int code_of(const Aws::S3::S3Error& error) { return static_cast<int>(error.GetResponseCode()); }

/// The error for the user. It quotes no message of the server, since those may repeat a key or a signature.
/// `action` is the permission that the request needs, such as "s3:GetObject".
StoreError failure(const Aws::S3::S3Error& error, const Location& location, const char* action);

}  // namespace kiln::s3
