#pragma once

// The folders that `torch.distributed.checkpoint` writes.

#include <filesystem>
#include <memory>

#include <kiln/files/datum.hpp>
#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// Whether a file is the index of such a folder, as `weights_file` finds it.
bool is_distributed_index(const std::filesystem::path& file);

/// A checkpoint whose tensors lie in pieces in the files of many ranks. Only those that are asked for are put together,
/// since an optimizer's are twice the model's. `read_data` reads them all.
class DistributedCheckpoint {
 public:
  /// Reads the index, and the small entries that are no tensors.
  DistributedCheckpoint(const std::filesystem::path& index, FileOpener open);

  /// Every entry, nested as it was saved. Until it is read, a tensor has its type and shape, but only zeros for values.
  const Datum& outline() const;
  /// Gives its values to each tensor in a part of the outline, or of a copy of it. Other tensors are passed over.
  void read(const Datum& part);
  /// The outline, with an opaque entry in place of each tensor that has not been read.
  Datum what_was_read() const;

 private:
  class Reader;
  std::shared_ptr<Reader> reader_;
};

}  // namespace kiln
