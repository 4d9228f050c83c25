#include "settings.hpp"

#include <algorithm>
#include <format>

#include <kiln/support/json.hpp>

namespace kiln::load_checkpoint {

void require_same_settings(const std::filesystem::path& folder, const binding::LoadingRules& rules,
                           const Names& unwanted, const FileOpener& open) {
  const auto path = folder / "config.json";
  if (rules.settings.empty() || !open.exists(path)) return;
  const auto config = parse_json(open(path).view, /*throws_on_syntax=*/false);
  for (const auto& [place, texts] : rules.settings) {
    const Json::json_pointer pointer(place);
    if (pointer.empty() || !config.contains(pointer) || config[pointer].is_null()) continue;
    const auto is_same = [&](const std::string& text) { return parse_json(text) == config[pointer]; };
    const auto is_named = [&](const std::string& glob) { return matches_glob(glob, pointer.back()); };
    if (std::ranges::any_of(texts, is_same) || std::ranges::any_of(unwanted, is_named)) continue;
    throw Error(std::format("{} sets `{}` to {}, and the model was captured with {}", display(path), pointer.back(),
                            config[pointer].dump(), texts.at(0)),
                "capture the model from this folder; if the outputs do not depend on it, list it in `ignore`");
  }
}

}  // namespace kiln::load_checkpoint
