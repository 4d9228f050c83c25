#pragma once

// For stages that publish somewhere other than the path that they declare.

#include <filesystem>

namespace kiln {

/// A stage derives from this too if it does not always stage a file beside the path that it declares to write.
class StagedElsewhere {
 public:
  virtual ~StagedElsewhere() = default;

  /// What the stage gives `Staging` for that path. The engine locks it before any stage runs.
  virtual std::filesystem::path staged_as(const std::filesystem::path& written) const = 0;
};

}  // namespace kiln
