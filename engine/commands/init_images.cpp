#include "commands/init_images.hpp"

#include <format>

#include <kiln/support/error.hpp>

namespace kiln::commands {

std::string preprocessing_options(const Conventions& conventions) {
  if (conventions.preprocessing.empty()) {
    throw Error("`--raw-images` needs the model's own preprocessing, and its file records none",
                "leave the flag out, and add a `preprocess` stage with the `resize`, `mean` and `std` of the training");
  }
  std::string text =
      "# layout = \"NCHW\"  # if not with the channels last\n# channels = \"BGR\"  # if not RGB\n"
      "# The model file records these, as its library has them:\n";
  for (const auto& [option, value] : conventions.preprocessing)
    text += std::format("# {} = {}\n", option, to_string(value));
  return text;
}

std::string postprocessing_options(const Conventions& conventions) {
  return std::format(
      "# activation = \"{}\"  # as the model file records\n# top_k = 5  # only the best, with their labels\n",
      conventions.activation);
}

}  // namespace kiln::commands
