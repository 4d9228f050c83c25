#pragma once

// The slots through which the built-in stages talk to each other. Any stage may read or fill them.

#include <cstdint>
#include <memory>

#include <kiln/data_files.hpp>
#include <kiln/stage/context.hpp>
#include <kiln/support/sources.hpp>

namespace kiln {

/// Every file that the job reads, as far as is known.
inline constexpr Slot<std::shared_ptr<const Sources>> job_sources{"sources"};

/// Everything in the checkpoint that the weights came from.
inline constexpr Slot<std::shared_ptr<const Datum>> source_checkpoint{"checkpoint"};

/// The folders that the weights came from, where a config or a tokenizer may lie beside them. An adapter's is first.
inline constexpr Slot<std::vector<std::filesystem::path>> source_folders{"source folders"};

/// What the user stored along with the model file, such as its labels.
inline constexpr Slot<Metadata> source_extra_files{"extra files"};

/// The file that the architecture came from. Unless the stage that loads a model fills it, no run remembers anything.
inline constexpr Slot<std::filesystem::path> architecture_file{"architecture file"};

/// The model as its file has it, before any checkpoint.
inline constexpr Slot<Model> captured_model{"captured model"};

/// What a `state_dict` holds besides tensors: each layer's `_extra_state`, and the `_metadata` with their versions.
inline constexpr Slot<Datum::Mapping> layer_state{"layer state"};

/// Set by a stage that holds the drift so far within a bound that the pipeline states.
inline constexpr Slot<bool> drift_is_bounded{"drift is bounded"};
/// Set by a gate that has a threshold on real data.
inline constexpr Slot<bool> is_gated_on_data{"is gated on data"};

/// Real inputs on which a stage has calibrated the model, which is then fit only for inputs like them.
struct CalibratedOn {
  std::uint64_t first_example = 0;  ///< The `id` at the time. It changes if the model comes to take other inputs.
  Example rows;
};
/// Set by such a stage. Drift is then measured on those rows.
inline constexpr Slot<CalibratedOn> calibrated_on{"calibrated on"};

}  // namespace kiln
