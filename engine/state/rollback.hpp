#pragma once

#include "state/record.hpp"

namespace kiln {

/// What the job's last success published. Empty if none is on record.
Record::Progress published_progress(const std::filesystem::path& record_path);

/// Throws if a checkpoint that was picked by its time is an earlier one of the same training than that published.
void refuse_rollback(const Record::Progress& published, const Record::Progress& now);

}  // namespace kiln
