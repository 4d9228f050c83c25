#include "ledger.hpp"

#include <format>
#include <random>

#include <kiln/support/json.hpp>

namespace kiln::save {
namespace {

constexpr int ledger_version = 1;

}  // namespace

std::filesystem::path Ledger::path_for(const std::filesystem::path& model_folder) {
  const auto folder = std::filesystem::weakly_canonical(model_folder);
  return folder.parent_path() / (".kiln." + folder.filename().string() + ".json");
}

Ledger Ledger::read(const std::filesystem::path& model_folder, const Context& context) {
  const auto path = path_for(model_folder);
  if (!places::exists(path)) return {};
  try {
    const auto json = parse_json(map_file(path).view);
    if (json.at("version") > ledger_version) throw Error(display(path) + " is of a later version", "upgrade kiln");
    Ledger ledger{.settings = json.at("settings").get<std::set<std::string>>()};
    for (const auto& entry : json.at("versions")) ledger.versions[entry.at("number")] = entry.at("files").get<Files>();
    return ledger;
  } catch (const Json::exception&) {
    context.warn(display(path) + " is damaged, so what is in the model's folder now counts as yours, and stays");
    return {};
  }
}

std::string Ledger::text() const {
  std::random_device random;
  Json json{{"version", ledger_version},
            {"writer", std::format("{:08x}{:08x}", random(), random())},
            {"versions", Json::array()},
            {"settings", settings}};
  for (const auto& [number, files] : versions) json["versions"].push_back({{"number", number}, {"files", files}});
  return dump(json, 1) + "\n";
}

}  // namespace kiln::save
