#include "settings.hpp"

#include <algorithm>
#include <format>

#include <boost/regex.hpp>

namespace kiln::load_checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr auto capture_again = "capture the model from this folder, as `kiln export` does";

enum class Absent : std::uint8_t { IsUnknown, IsNull };

/// Says which setting differs from the captured one, or nothing.
std::string other_value(const fs::path& path, const Json& config, const binding::Settings& settings, Absent absent,
                        const Names& unwanted) {
  for (const auto& [place, texts] : settings) {
    const Json::json_pointer pointer(place);
    const Json value = config.contains(pointer) ? config[pointer] : Json();
    if (pointer.empty() || (value.is_null() && absent == Absent::IsUnknown)) continue;
    const auto is_same = [&](const std::string& text) { return parse_json(text) == value; };
    const auto is_named = [&](const std::string& glob) { return matches_glob(glob, pointer.back()); };
    if (std::ranges::any_of(texts, is_same) || std::ranges::any_of(unwanted, is_named)) continue;
    return std::format("{} sets `{}` to {}, and the model was captured with {}", display(path), pointer.back(),
                       value.dump(), texts.at(0));
  }
  return {};
}

void require_no(const std::string& difference) {
  if (!difference.empty())
    throw Error(difference, std::format("{}; if the outputs do not depend on it, list it in `ignore`", capture_again));
}

void require_label_count(const fs::path& path, const Json& config, std::size_t labels) {
  if (!config.contains("id2label") || config["id2label"].size() == labels) return;
  throw Error(std::format("{} names {}, and the model was captured with {}", display(path),
                          count_of(config["id2label"].size(), "label"), labels),
              capture_again);
}

}  // namespace

Json parse_config(std::string_view text, const std::string& source) {
  auto config = parse_json(text, /*throws_on_syntax=*/false);
  if (config.is_discarded()) {
    const auto finite = boost::regex_replace(std::string(text), boost::regex(R"(-?\b(?:Infinity|NaN)\b)"), "null");
    config = parse_json(finite, /*throws_on_syntax=*/false);
  }
  if (!config.is_structured())
    throw Error(source + " is not valid JSON in UTF-8", "correct it, or copy or save the folder again");
  return config;
}

std::optional<fs::path> library_folder(const fs::path& checkpoint, const FileOpener& open) {
  if (places::is_folder(checkpoint)) return checkpoint;
  const auto name = checkpoint.filename().string();
  const bool has_librarys_name = name.starts_with("model.safetensors") || name.starts_with("pytorch_model.bin");
  if (has_librarys_name && open.exists(checkpoint.parent_path() / "config.json")) return checkpoint.parent_path();
  return std::nullopt;
}

std::string first_other_setting(const fs::path& folder, const std::map<std::string, binding::Settings>& by_file,
                                const FileOpener& open, const Names& unwanted) {
  for (const auto& [name, settings] : by_file) {
    const auto path = file_within(folder, name);
    if (!open.exists(path)) continue;
    auto found = other_value(path, parse_config(open(path).view, display(path)), settings, Absent::IsNull, unwanted);
    if (!found.empty()) return found;
  }
  return {};
}

void require_same_settings(const fs::path& folder, const binding::LoadingRules& rules, const Names& unwanted,
                           const FileOpener& open) {
  if (const auto path = folder / "config.json"; !rules.settings.empty() && open.exists(path)) {
    const auto config = parse_config(open(path).view, display(path));
    require_no(other_value(path, config, rules.settings, Absent::IsUnknown, unwanted));
    if (rules.labels) require_label_count(path, config, *rules.labels);
  }
  require_no(first_other_setting(folder, rules.other_settings, open, unwanted));
}

}  // namespace kiln::load_checkpoint
