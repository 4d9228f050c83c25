#pragma once

// What a checkpoint says besides the weights that bind. It takes effect, or the run stops.

#include <kiln/checkpoint/binding.hpp>
#include <kiln/data_files.hpp>
#include <kiln/kiln.hpp>

namespace kiln::load_checkpoint {

/// The unexpected keys that belong to a layer which is loaded, such as its scales or LoRA matrices.
Names attached_keys(const Model& model, const binding::Reading& reading);

/// Throws if weights of a narrow type were taken without scales that lie elsewhere in the checkpoint.
void refuse_lost_scales(const Datum& checkpoint, const Metadata& header, const Model& model,
                        const binding::Reading& reading, const Names& unwanted);

/// Throws if the matrices of an adapter lie elsewhere in the checkpoint.
void refuse_lost_adapter(const Datum& checkpoint, const Model& model, const binding::Reading& reading,
                         const Names& unwanted);

/// Throws if a folder has an average or an adapter in a file of its own.
void refuse_passed_over_files(const std::filesystem::path& folder);

/// Throws if the checkpoint also has an average, or another set of the parameters, that is too partial to be a reading.
void refuse_passed_over_average(const Datum& checkpoint, const Model& model, const binding::Reading& reading,
                                const Names& unwanted);

/// Throws unless each layer's extra state is the one that the capture baked in.
void require_same_extra_state(const binding::Reading& reading, const binding::LoadingRules& rules,
                              const Names& unwanted);

/// Throws if a layer's own code would migrate or change what the checkpoint holds.
void require_plain_versions(const binding::Reading& reading, const binding::LoadingRules& rules);

/// Throws if a weight still has the random value that its library gave it.
void refuse_untrained(const Model& model, const Model& original, const binding::LoadingRules& rules);

/// The extra state and versions for a `state_dict` of the loaded model. `reading` is null if there was no checkpoint.
Datum::Mapping state_of_layers(const binding::Reading* reading, const binding::LoadingRules& rules);

}  // namespace kiln::load_checkpoint
