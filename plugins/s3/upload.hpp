#pragma once

#include <optional>
#include <string>

#include "connection.hpp"

namespace kiln::s3 {

/// As `Store::upload`, but it gives only the new object's identity.
std::optional<std::string> upload_object(const Aws::S3::S3Client& client, const Store::Upload& upload);

/// Aborts every upload in parts to one key.
void abort_uploads(const Aws::S3::S3Client& client, const Location& location);

}  // namespace kiln::s3
