#include "conventions.hpp"

#include <algorithm>
#include <format>

#include <boost/algorithm/string/trim.hpp>

#include "settings.hpp"

namespace kiln::load_checkpoint {
namespace {

/// As transformers or timm writes them. Nothing if the config is silent, and none if it only numbers the classes.
std::optional<Names> labels_in(const Json& config) {
  const auto by_number = config.value("id2label", Json::object());
  auto listed = config.value("label_names", Json::array());
  for (std::size_t i = 0; listed.is_array() && by_number.contains(std::to_string(i)); ++i)
    listed.push_back(by_number[std::to_string(i)]);
  if (!listed.is_array() || listed.empty()) return std::nullopt;
  Names names;
  for (const auto& name : listed) names.push_back(name.is_string() ? name.get<std::string>() : dump(name));
  return names.front() == "LABEL_0" ? Names() : names;
}

}  // namespace

Conventions conventions_for(const Bytes& model_file, const std::vector<std::filesystem::path>& folders,
                            const binding::LoadingRules& rules, const FileOpener& open) {
  auto conventions = read_conventions(model_file);
  const auto has_config = [&](const auto& folder) { return open.exists(folder / "config.json"); };
  const bool has_classes = !conventions.labels.empty() || !conventions.activation.empty();
  if (const auto folder = has_classes ? std::ranges::find_if(folders, has_config) : folders.end();
      folder != folders.end()) {
    const auto path = *folder / "config.json";
    const auto config = parse_config(open(path).view, display(path));
    if (config.is_object()) conventions.labels = labels_in(config).value_or(conventions.labels);
  }
  for (const auto& folder : folders) {
    if (conventions.why_outdated.empty())
      conventions.why_outdated = first_other_setting(folder, rules.processor_settings, open);
  }
  return conventions;
}

Names read_labels(const std::filesystem::path& path, const FileOpener& open) {
  const auto file = open(path);
  auto text = std::string(file.view.substr(file.view.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  boost::algorithm::trim_right(text);
  auto names = split(text, text.find('\n') == std::string::npos ? '\r' : '\n');
  for (std::size_t line = 0; line < names.size(); ++line) {
    auto& name = names[line];
    boost::algorithm::trim(name);
    if (name.empty())
      throw Error(std::format("line {} of {} is empty", line + 1, display(path)),
                  "remove it, or give that class a name such as `N/A`");
    if (printable(name) != name)
      throw Error(std::format("line {} of {} is not text in UTF-8", line + 1, display(path)), "save the file as UTF-8");
  }
  if (names.empty()) throw Error(display(path) + " names no class", "write one name on each line");
  return names;
}

}  // namespace kiln::load_checkpoint
