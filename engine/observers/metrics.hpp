#pragma once

#include <filesystem>

#include <kiln/support/json.hpp>

namespace kiln {

/// Replaces a file with a report's figures in Prometheus's text format. After a failure, it keeps the last success.
void write_metrics(const std::filesystem::path& path, const Json& report);

}  // namespace kiln
