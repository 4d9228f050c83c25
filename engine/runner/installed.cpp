#include "runner/installed.hpp"

#include <boost/dll/runtime_symbol_info.hpp>

#include <kiln/model/operators.hpp>

#include "discovery/plugins.hpp"
#include "document/plugin_files.hpp"

namespace kiln {

void discover_installed_plugins(const std::vector<std::filesystem::path>& more) {
  const auto private_folder = std::filesystem::canonical(boost::dll::this_line_location()).parent_path() / "kiln";
  for (const auto& path : plugin_search_path(private_folder, more)) discover_plugins(path);
}

void load_operator_libraries(const std::vector<std::filesystem::path>& libraries) {
  if (!libraries.empty()) withdraw_installed_operators();
  for (const auto& library : libraries) load_library(std::filesystem::absolute(library));
}

}  // namespace kiln
