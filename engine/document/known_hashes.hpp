#pragma once

#include <map>
#include <string>
#include <utility>

namespace kiln {

/// By a file's path, its `change_stamp` and the `content_hash` that it had then.
using KnownHashes = std::map<std::string, std::pair<std::string, std::string>>;

}  // namespace kiln
