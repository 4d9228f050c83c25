#include <kiln/files/state_dict.hpp>
#include <kiln/support/text.hpp>

namespace kiln {
namespace {

constexpr const char* metadata_attribute = "_metadata";

}  // namespace

const Datum* metadata_of(const Datum::Mapping& state_dict) {
  for (const auto& [key, value] : state_dict.entries) {
    if (const auto* name = key.as<Datum::Builtin>(); name && name->name == metadata_attribute) return &value;
  }
  return nullptr;
}

void add_metadata(Datum::Mapping& state_dict, Datum metadata) {
  state_dict.entries.emplace_back(Datum{Datum::Builtin{metadata_attribute}}, std::move(metadata));
}

LayerVersions versions_in(const Datum::Mapping& state_dict) {
  LayerVersions versions;
  const Datum* metadata = metadata_of(state_dict);
  if (!metadata) return versions;
  for (const auto& [layer, facts] : metadata->members()) {
    const Datum* version = facts->find("version");
    if (version && version->as<std::int64_t>()) versions[layer] = *version->as<std::int64_t>();
  }
  return versions;
}

void add_versions(Datum::Mapping& state_dict, const LayerVersions& versions) {
  Datum::Mapping metadata;
  for (const auto& [layer, version] : versions) {
    Datum::Mapping facts;
    facts.entries.emplace_back(Datum{std::string("version")}, Datum{version});
    metadata.entries.emplace_back(Datum{layer}, Datum{std::move(facts)});
  }
  add_metadata(state_dict, {std::move(metadata)});
}

bool is_extra_state(std::string_view key) { return leaf_name(key) == "_extra_state"; }

}  // namespace kiln
