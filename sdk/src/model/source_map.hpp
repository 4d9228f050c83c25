#pragma once

#include <memory>

#include <torch/csrc/jit/serialization/source_range_serialization.h>

#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// Leads from saved TorchScript code back to the Python that made it, by the code's `.debug_pkl`.
/// LibTorch's reader of those is not exported.
std::shared_ptr<torch::jit::SourceRangeUnpickler> source_map(Bytes pickled);

}  // namespace kiln
