#pragma once

// What a model's library knows of the meaning of its inputs and outputs.

#include <string>

#include <kiln/stage/context.hpp>
#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// docs/python.md has the format in which a capture records these.
struct Conventions {
  Names labels;                  ///< The name of each class. Empty if they are not known.
  std::string activation;        ///< "softmax" or "sigmoid", if one of those makes probabilities of the logits.
  Literal::Table preprocessing;  ///< The options with which `preprocess` does what the library does to an image.
  std::string why_outdated;      ///< Set if the checkpoint comes with an image processor that does otherwise.
};

/// Those of the model file, with the labels of the checkpoint or the pipeline. `load-checkpoint` fills it.
inline constexpr Slot<Conventions> model_conventions{"conventions"};

/// Empty for a file that records none. Throws if its record is damaged.
Conventions read_conventions(const Bytes& model_file);

/// What a format stores beside the pipeline's own metadata: the labels as a JSON list, if they are known.
Metadata labels_as_metadata(const Context& context);

}  // namespace kiln
