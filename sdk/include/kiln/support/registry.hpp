#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <kiln/support/text.hpp>

/// The stages, formats and other extensions of this process, by kind and name.
namespace kiln::registry {

using Factory = std::shared_ptr<void> (*)();

/// Called by a plugin as it loads. Returns a value so that it can initialise a variable.
bool add(const char* kind, const char* name, Factory factory) noexcept;

/// Announces an extension whose plugin is loaded, by `load`, when it is first created.
void offer(const std::string& kind, const std::string& name, Names aliases, std::function<void()> load);

Names names(const std::string& kind);

Names aliases(const std::string& kind, const std::string& name);

/// The extension that answers to an alias, as a format does to a file extension.
std::optional<std::string> name_for_alias(const std::string& kind, const std::string& alias);

std::shared_ptr<void> create(const std::string& kind, const std::string& name);

/// `Interface` is the one that extensions of this kind are registered with.
template <class Interface>
std::shared_ptr<Interface> create(const std::string& kind, const std::string& name) {
  return std::static_pointer_cast<Interface>(create(kind, name));
}

}  // namespace kiln::registry
