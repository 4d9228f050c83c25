#pragma once

// `keep_versions` removes only what is provably as kiln published it, and nothing that the job reads.

#include <vector>

#include "destination.hpp"
#include "ledger.hpp"

namespace kiln::save {

/// The versions that a config names, or that a link in the model's folder leads to.
std::set<std::uint64_t> versions_in_use(const std::filesystem::path& model);

/// Removes those of kiln's versions below `newest` that are not to be kept.
void remove_old_versions(const Destination& destination, const Ledger& ledger, std::uint64_t newest,
                         const std::set<std::uint64_t>& in_use, const Context& context);

/// The files beside a model that are named as its data, but for those in `own`. That of the published model is first,
/// and then come the newer before the older.
std::vector<std::filesystem::path> old_data_of(const std::filesystem::path& model, const Names& own);

/// Removes all but the first few of those, if they have the content that their names promise.
void remove_old_data(const std::vector<std::filesystem::path>& files, std::int64_t kept, const Context& context);

}  // namespace kiln::save
