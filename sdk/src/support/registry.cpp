#include <algorithm>
#include <format>
#include <map>

#include <kiln/support/error.hpp>
#include <kiln/support/registry.hpp>

namespace kiln::registry {
namespace {

struct Extension {
  Factory factory = nullptr;
  Names aliases;
  std::function<void()> load;
};

std::map<std::string, Extension>& extensions(const std::string& kind) {
  static std::map<std::string, std::map<std::string, Extension>> by_kind;
  return by_kind[kind];
}

}  // namespace

bool add(const char* kind, const char* name, Factory factory) noexcept {
  extensions(kind)[name].factory = factory;
  return true;
}

void offer(const std::string& kind, const std::string& name, Names aliases, std::function<void()> load) {
  auto& extension = extensions(kind)[name];
  extension.aliases = std::move(aliases);
  extension.load = std::move(load);
}

Names names(const std::string& kind) {
  Names all;
  for (const auto& [name, extension] : extensions(kind)) all.push_back(name);
  return all;
}

Names aliases(const std::string& kind, const std::string& name) { return extensions(kind).at(name).aliases; }

std::optional<std::string> name_for_alias(const std::string& kind, const std::string& alias) {
  for (const auto& [name, extension] : extensions(kind)) {
    if (std::ranges::count(extension.aliases, alias) > 0) return name;
  }
  return std::nullopt;
}

std::shared_ptr<void> create(const std::string& kind, const std::string& name) {
  const auto found = extensions(kind).find(name);
  if (found == extensions(kind).end()) {
    throw Error(std::format("there is no {} `{}`", kind, name), suggest(name, names(kind)));
  }
  const Extension& extension = found->second;
  if (!extension.factory) extension.load();
  if (!extension.factory) throw Error(std::format("the plugin stamped with {} `{}` did not register it", kind, name));
  return extension.factory();
}

}  // namespace kiln::registry
