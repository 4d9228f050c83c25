#pragma once

// What trainers leave beside the weights.

#include <filesystem>
#include <optional>

#include <kiln/kiln.hpp>

namespace kiln::load_checkpoint {

struct LogdirEntry {
  std::optional<std::filesystem::path> checkpoint;  ///< Nothing after a mistake.
  std::optional<std::filesystem::path> ranking;     ///< The file that named it, if one did.
};

/// The checkpoint of a Catalyst log folder that has a name such as "best". It reports a mistake if there is none.
LogdirEntry find_in_logdir(const std::filesystem::path& logdir, const std::string& name, Review& review);

/// How far the training had come, in steps or else in epochs, if the checkpoint says.
std::optional<std::int64_t> training_step(const Datum& checkpoint);

}  // namespace kiln::load_checkpoint
