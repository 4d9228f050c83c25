#pragma once

// The stages, formats and other extensions of this process, by kind and name.

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <kiln/support/text.hpp>

namespace kiln::registry {

/// Makes a new instance of one extension.
using Factory = std::shared_ptr<void> (*)();

/// Called by a plugin as it loads. Returns a value so that it can initialise a variable.
bool add(const char* kind, const char* name, Factory factory) noexcept;

/// Announces an extension whose plugin is loaded, by `load`, when it is first created.
void offer(const std::string& kind, const std::string& name, Names aliases, std::function<void()> load);

/// The extensions of a kind that are installed, in the order of their names. It loads none.
Names names(const std::string& kind);

/// What else an extension answers to, such as a format's file extensions.
Names aliases(const std::string& kind, const std::string& name);

/// The extension that answers to an alias, as a format does to a file extension.
std::optional<std::string> name_for_alias(const std::string& kind, const std::string& alias);

/// A new instance, for which its plugin is loaded if need be. Throws, with a suggestion, if there is no such name.
std::shared_ptr<void> create(const std::string& kind, const std::string& name);

/// `Interface` is the one that extensions of this kind are registered with.
template <class Interface>
std::shared_ptr<Interface> create(const std::string& kind, const std::string& name) {
  return std::static_pointer_cast<Interface>(create(kind, name));
}

}  // namespace kiln::registry
