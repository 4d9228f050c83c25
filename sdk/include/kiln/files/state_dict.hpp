#pragma once

// The `_metadata` of a `state_dict`, in which PyTorch notes each layer's version. It is an attribute of the dictionary
// and no key, so `members()` does not list it.

#include <cstdint>
#include <map>
#include <string>

#include <kiln/files/datum.hpp>

namespace kiln {

using LayerVersions = std::map<std::string, std::int64_t>;

/// Null if the dictionary has none.
const Datum* metadata_of(const Datum::Mapping& state_dict);
void add_metadata(Datum::Mapping& state_dict, Datum metadata);

LayerVersions versions_in(const Datum::Mapping& state_dict);
void add_versions(Datum::Mapping& state_dict, const LayerVersions& versions);

/// Whether a key holds what a layer's `get_extra_state` gave.
bool is_extra_state(std::string_view key);

}  // namespace kiln
