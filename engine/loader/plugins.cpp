#include "loader/plugins.hpp"

#include <format>
#include <map>
#include <set>

#include <boost/dll/shared_library.hpp>

#include <kiln/error.hpp>
#include <kiln/plugin.hpp>

#include "loader/stamps.hpp"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// Returns whether the file is a plugin.
bool offer(const fs::path& library) {
  static std::map<std::pair<std::string, std::string>, fs::path> providers;
  const auto stamps = read_stamps(library);
  for (const auto& stamp : stamps) {
    if (stamp.build != KILN_BUILD_STAMP) {
      throw Error(std::format("the plugin {} was built for `{}`, but this kiln is `{}`", display(library), stamp.build,
                              KILN_BUILD_STAMP),
                  "rebuild the plugin against this kiln");
    }
    const auto& first = providers.try_emplace({stamp.kind, stamp.name}, library).first->second;
    if (first != library) {
      throw Error(std::format("two plugins provide the {} `{}`: {} and {}", stamp.kind, stamp.name, display(first),
                              display(library)),
                  "rename one of them, or take one off the plugin path");
    }
    registry::offer(stamp.kind, stamp.name, stamp.aliases, [library] { load_library(library); });
  }
  return !stamps.empty();
}

}  // namespace

void discover_plugins(const fs::path& path) {
  if (!fs::exists(path)) throw Error(std::format("the plugin path {} does not exist", display(path)));
  if (!fs::is_directory(path)) {
    if (offer(fs::canonical(path))) return;
    throw Error(display(path) + " is not a kiln plugin: it has no stamp",
                "register its stage with KILN_PLUGIN(Type, \"name\")");
  }
  // A folder may also hold the libraries that its plugins link.
  for (const auto& file : std::set<fs::path>(fs::directory_iterator(path), {})) {
    if (file.extension() == ".so" && fs::is_regular_file(file)) offer(fs::canonical(file));
  }
}

void load_library(const fs::path& path) {
  try {
    // Binding lazily would turn a missing symbol into a crash in the middle of a stage.
    new boost::dll::shared_library(path, boost::dll::load_mode::rtld_now);
  } catch (const std::exception& error) {
    throw Error(std::format("cannot load {}: {}", display(path), error.what()),
                "rebuild it against this kiln's LibTorch " TORCH_VERSION);
  }
}

}  // namespace kiln
