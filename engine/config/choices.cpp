#include "config/choices.hpp"

#include <algorithm>
#include <format>

#include <kiln/support/error.hpp>

namespace kiln {
namespace {

const std::string* text_at(const Setting& table, const std::string& key) {
  const Setting* setting = table.find(key);
  return setting ? setting->as<std::string>() : nullptr;
}

std::string extension_of(const std::filesystem::path& path) {
  return (path.has_filename() ? path : path.parent_path()).extension();
}

/// Nothing if the table does not tell. A value that is not allowed is reported as the options are read.
std::optional<std::string> chosen_name(const Setting& table, const Choice& choice) {
  if (table.find(choice.option)) {
    const auto* name = text_at(table, choice.option);
    return name && std::ranges::count(registry::names(choice.kind), *name) > 0 ? std::optional(*name) : std::nullopt;
  }
  const auto* path = text_at(table, choice.path_option);
  if (auto name = path ? registry::name_for_alias(choice.kind, extension_of(*path)) : std::nullopt) return name;
  return choice.fallback.empty() ? std::nullopt : std::optional(choice.fallback);
}

bool takes(const Declaration& declaration, const std::string& key) {
  return std::ranges::count(declaration.options(), key, &Option::name) > 0;
}

void report_open_choice(const Setting& table, const Choice& choice, Diagnostics& diagnostics) {
  const auto* path = text_at(table, choice.path_option);
  if (!path || path->empty() || table.find(choice.option)) return;
  diagnostics.add(table.find(choice.path_option)->span,
                  std::format("no {} has the extension `{}`", choice.kind, extension_of(*path)),
                  std::format("set `{}` to one of {}", choice.option, list_names(registry::names(choice.kind))));
}

/// The settings that the stage does not take as it is, but would with another choice.
std::vector<const Setting*> foreign_settings(const Setting& table, const Step& step, std::size_t choice) {
  std::vector<const Setting*> settings;
  for (const auto& member : table.members) {
    if (member.key != "use" && member.key != "enabled" && !takes(*step.declaration, member.key))
      settings.push_back(&member);
  }
  if (settings.empty()) return {};  // As usual, and then no other plugin is loaded.
  const Step spare(step.use);
  const auto others = alternatives(spare.declaration->choices().at(choice));
  std::erase_if(settings, [&](const Setting* setting) {
    return std::ranges::none_of(others, [&](const auto& other) { return takes(*other.declaration, setting->key); });
  });
  return settings;
}

}  // namespace

Extensions choose_extensions(const Setting& table, const Step& step, bool is_enabled, Diagnostics& diagnostics) {
  Extensions extensions;
  const auto& choices = step.declaration->choices();
  std::vector<std::optional<std::string>> names;
  for (const auto& choice : choices) {
    const auto name = names.emplace_back(chosen_name(table, choice));
    if (!name && is_enabled) report_open_choice(table, choice, diagnostics);
    if (!name) continue;
    try {
      auto chosen = choice.make(*name);
      step.declaration->include(*chosen.declaration);
      extensions.all.push_back({std::move(chosen), choice.path_option});
    } catch (const std::exception& error) {
      diagnostics.add(step.span, std::format("the {} `{}` cannot be used: {}", choice.kind, *name, explain(error)));
      names.back().reset();
    }
  }
  extensions.is_complete = extensions.all.size() == choices.size();

  for (std::size_t i = 0; i < choices.size(); ++i) {
    const auto& name = names[i];
    for (const Setting* setting : foreign_settings(table, step, i)) {
      extensions.foreign_keys.push_back(setting->key);
      if (!name || !is_enabled) continue;
      diagnostics.add(setting->span,
                      std::format("the {} `{}` does not take `{}`", choices[i].kind, *name, setting->key),
                      std::format("remove it, or set another `{}`", choices[i].option));
    }
  }
  return extensions;
}

std::vector<Chosen<Configurable>> alternatives(const Choice& choice) {
  std::vector<Chosen<Configurable>> all;
  for (const auto& name : registry::names(choice.kind)) {
    try {
      all.push_back(choice.make(name));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a plugin that cannot load is reported where it is used
    }
  }
  return all;
}

}  // namespace kiln
