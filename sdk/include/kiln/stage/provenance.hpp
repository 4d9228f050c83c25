#pragma once

// What a model came from, for the stages that publish it.

#include <filesystem>
#include <memory>
#include <vector>

#include <kiln/data_files.hpp>
#include <kiln/stage/context.hpp>
#include <kiln/support/sources.hpp>

namespace kiln {

/// Every file that the job reads, as far as is known.
inline constexpr Slot<std::shared_ptr<const Sources>> job_sources{"sources"};

/// What the user stored along with the model file, such as its labels.
inline constexpr Slot<Metadata> source_extra_files{"extra files"};

/// The model as its file has it, before any checkpoint.
inline constexpr Slot<Model> captured_model{"captured model"};

/// What a `state_dict` holds besides tensors: each layer's `_extra_state`, and the `_metadata` with their versions.
inline constexpr Slot<Datum::Mapping> layer_state{"layer state"};

/// The extra files of a TorchScript file or a .pt2, less those that kiln itself put there.
Metadata users_extra_files(const Bytes& model_file);

/// The files that `read_data` would open or look for besides the path itself, as far as they can be told.
std::vector<std::filesystem::path> files_behind(const std::filesystem::path& path);

}  // namespace kiln
