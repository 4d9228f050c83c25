#pragma once

#include <optional>

#include <aws/s3/model/HeadObjectResult.h>

#include "connection.hpp"

namespace kiln::s3 {

/// The entry of an object's metadata in which kiln keeps the `content_hash` of what it uploads.
inline constexpr const char* hash_entry = "kiln-hash";

using Head = Aws::S3::Model::HeadObjectResult;

/// What the store says of an object, or of one of its parts. Nothing if there is no such object.
std::optional<Head> head_of(const Aws::S3::S3Client& client, const Location& location, int part = 0);

/// An identity is the ETag, without its quotes and with a label.
std::string identity_of(std::string etag);
std::string etag_of(const std::string& identity);

/// As `Store::download`.
bool download_object(const Aws::S3::S3Client& client, const Location& location, const Store::Object& object,
                     const std::filesystem::path& file, const Store::Progress& progress);

}  // namespace kiln::s3
