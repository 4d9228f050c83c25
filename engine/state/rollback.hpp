#pragma once

#include "document/glob.hpp"
#include "state/record.hpp"

namespace kiln {

/// What was last published by this job, or by one with other flags and the same outputs. Empty if none is on record.
Record::Progress published_progress(const std::filesystem::path& record_path, const Record& job);

/// A job picks its checkpoint before it takes hold of its destinations. Throws, with the status TryLater, if another
/// run may have published a later one in between.
void refuse_outdated_picks(const std::vector<Pick>& picks, const std::vector<std::filesystem::path>& destinations);

/// Throws if a checkpoint that was picked by its time is an earlier one of the same training than that published.
void refuse_rollback(const Record::Progress& published, const Record::Progress& now);

}  // namespace kiln
