// Runs a pipeline in this process, and then uses its model: classify PIPELINE IMAGES.npy [NAME=VALUE...]
#include <iostream>

#include <kiln/data_files.hpp>
#include <kiln/engine.hpp>

int main(int count, char** arguments) try {
  if (count < 3) throw kiln::Error("usage: classify PIPELINE IMAGES.npy [NAME=VALUE...]");
  const auto outcomes =
      kiln::run_pipeline({.pipeline = arguments[1], .assignments = {arguments + 3, arguments + count}});
  const kiln::Context& context = outcomes.front().context;

  const auto images = kiln::tensors_in(kiln::read_data(arguments[2])).at(0).second;
  const auto classes = context.model().call(context.entry_point(), {images}).toTensor().argmax(1);
  for (std::int64_t row = 0; row < classes.size(0); ++row) std::cout << classes[row].item<std::int64_t>() << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << kiln::explain(error) << '\n';
  return static_cast<int>(kiln::status_of(error));
}
