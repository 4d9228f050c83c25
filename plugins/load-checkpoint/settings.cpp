#include "settings.hpp"

#include <algorithm>
#include <format>

#include <boost/regex.hpp>

namespace kiln::load_checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr auto capture_again = "capture the model from this folder, as `kiln export` does";

enum class Absent : std::uint8_t { IsUnknown, IsNull };

void require_values(const fs::path& path, const Json& config, const binding::Settings& settings, Absent absent,
                    const Names& unwanted) {
  for (const auto& [place, texts] : settings) {
    const Json::json_pointer pointer(place);
    const Json value = config.contains(pointer) ? config[pointer] : Json();
    if (pointer.empty() || (value.is_null() && absent == Absent::IsUnknown)) continue;
    const auto is_same = [&](const std::string& text) { return parse_json(text) == value; };
    const auto is_named = [&](const std::string& glob) { return matches_glob(glob, pointer.back()); };
    if (std::ranges::any_of(texts, is_same) || std::ranges::any_of(unwanted, is_named)) continue;
    throw Error(std::format("{} sets `{}` to {}, and the model was captured with {}", display(path), pointer.back(),
                            value.dump(), texts.at(0)),
                std::format("{}; if the outputs do not depend on it, list it in `ignore`", capture_again));
  }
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
  if (fs::is_directory(checkpoint)) return checkpoint;
  const auto name = checkpoint.filename().string();
  const bool has_librarys_name = name.starts_with("model.safetensors") || name.starts_with("pytorch_model.bin");
  if (has_librarys_name && open.exists(checkpoint.parent_path() / "config.json")) return checkpoint.parent_path();
  return std::nullopt;
}

void require_same_settings(const fs::path& folder, const binding::LoadingRules& rules, const Names& unwanted,
                           const FileOpener& open) {
  const auto read = [&](const fs::path& path) { return parse_config(open(path).view, display(path)); };
  if (const auto path = folder / "config.json"; !rules.settings.empty() && open.exists(path)) {
    const auto config = read(path);
    require_values(path, config, rules.settings, Absent::IsUnknown, unwanted);
    if (rules.labels) require_label_count(path, config, *rules.labels);
  }
  for (const auto& [name, settings] : rules.other_settings) {
    if (const auto path = file_within(folder, name); open.exists(path))
      require_values(path, read(path), settings, Absent::IsNull, unwanted);
  }
}

}  // namespace kiln::load_checkpoint
