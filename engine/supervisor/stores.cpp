#include "supervisor/stores.hpp"

#include <utility>
#include <vector>

#include <kiln/support/places.hpp>

#include "discovery/plugins.hpp"

namespace kiln {

void seek_stores_in(const std::filesystem::path& path) {
  static std::vector<std::filesystem::path> unread;
  unread.push_back(path);
  places::before_first_store([] {
    for (const auto& each : std::exchange(unread, {})) discover_plugins(each);
  });
}

}  // namespace kiln
