#pragma once

#include "state/record.hpp"

namespace kiln {

/// What was last published by this job, or by one with other flags and the same outputs. Empty if none is on record.
Record::Progress published_progress(const std::filesystem::path& record_path, const Record& job);

/// Throws if a checkpoint that was picked by its time is an earlier one of the same training than that published.
void refuse_rollback(const Record::Progress& published, const Record::Progress& now);

}  // namespace kiln
