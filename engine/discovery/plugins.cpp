#include "discovery/plugins.hpp"

#include <format>
#include <map>

#include <boost/core/demangle.hpp>
#include <boost/dll/shared_library.hpp>

#include <kiln/support/error.hpp>
#include <kiln/support/plugin.hpp>

#include "discovery/stamps.hpp"
#include "document/plugin_files.hpp"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::function<void(const fs::path&)>& loading_watcher() {
  static std::function<void(const fs::path&)> announce = [](const fs::path&) {};
  return announce;
}

Error loading_error(const fs::path& library, const std::string& cause) {
  constexpr std::string_view marker = "undefined symbol: ";
  const auto found = cause.find(marker);
  if (found == std::string::npos)
    return Error(std::format("cannot load {}: {}", display(library), cause),
                 "rebuild it against this kiln's LibTorch " TORCH_VERSION);
  const auto rest = cause.substr(found + marker.size());
  return Error(
      std::format("cannot load {}: it needs the symbol `{}`, which no library defines", display(library),
                  boost::core::demangle(rest.substr(0, rest.find_first_of(",): ")).c_str())),
      "link it with the library that has the symbol, or rebuild it against this kiln's LibTorch " TORCH_VERSION);
}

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
  for (const auto& library : libraries_in(path)) offer(library);
}

void watch_loading(std::function<void(const fs::path&)> announce) { loading_watcher() = std::move(announce); }

void load_library(const fs::path& path) {
  loading_watcher()(path);
  std::optional<Error> failure;
  try {
    // Binding lazily would turn a missing symbol into a crash in the middle of a stage.
    new boost::dll::shared_library(path, boost::dll::load_mode::rtld_now);
  } catch (const std::exception& error) {
    failure = loading_error(path, error.what());
  }
  loading_watcher()({});
  if (failure) throw Error(*failure);
}

}  // namespace kiln
