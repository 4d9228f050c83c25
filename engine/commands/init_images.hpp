#pragma once

#include <string>

#include <kiln/stage/conventions.hpp>

namespace kiln::commands {

/// The options of `preprocess` for `--raw-images`. Throws if the model file does not say what they are.
std::string preprocessing_options(const Conventions& conventions);

/// Those of `postprocess`.
std::string postprocessing_options(const Conventions& conventions);

}  // namespace kiln::commands
