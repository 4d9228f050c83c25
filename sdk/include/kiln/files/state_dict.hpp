#pragma once

// The `_metadata` of a `state_dict`, in which PyTorch notes each layer's version. It is an attribute of the dictionary
// and no key, so `members()` does not list it.

#include <cstdint>
#include <map>
#include <string>

#include <kiln/files/datum.hpp>

namespace kiln {

/// The version of each layer, by its name.
using LayerVersions = std::map<std::string, std::int64_t>;

/// Null if the dictionary has none.
const Datum* metadata_of(const Datum::Mapping& state_dict);
/// Attaches `_metadata` to a dictionary that has none.
void add_metadata(Datum::Mapping& state_dict, Datum metadata);

/// The versions in its `_metadata`. There are none if it has none.
LayerVersions versions_in(const Datum::Mapping& state_dict);
/// Attaches a `_metadata` that holds these versions.
void add_versions(Datum::Mapping& state_dict, const LayerVersions& versions);

/// Whether a key holds what a layer's `get_extra_state` gave.
bool is_extra_state(std::string_view key);

}  // namespace kiln
