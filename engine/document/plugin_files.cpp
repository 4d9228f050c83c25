#include "document/plugin_files.hpp"

#include <cstdlib>
#include <set>

#include <kiln/support/text.hpp>

namespace kiln {

namespace fs = std::filesystem;

std::vector<fs::path> plugin_search_path(const fs::path& private_folder, const std::vector<fs::path>& asked_for) {
  std::vector paths{private_folder / "plugins"};
  paths.insert(paths.end(), asked_for.begin(), asked_for.end());
  const char* listed = std::getenv("KILN_PLUGIN_PATH");
  for (const auto& path : split(listed ? listed : "", ':')) {
    if (!path.empty()) paths.emplace_back(path);
  }
  return paths;
}

std::vector<fs::path> libraries_in(const fs::path& folder) {
  std::vector<fs::path> libraries;
  for (const auto& file : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    if (file.extension() == ".so" && fs::is_regular_file(file)) libraries.push_back(fs::canonical(file));
  }
  return libraries;
}

}  // namespace kiln
