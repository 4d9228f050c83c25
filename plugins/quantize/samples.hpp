#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include <kiln/data/dataset.hpp>
#include <kiln/stage/context.hpp>

namespace kiln::quantize {

/// The calls that a model is calibrated on, each made only when it is needed.
struct Samples {
  std::int64_t count = 0;
  std::function<Example(std::int64_t)> at;

  Samples first(std::int64_t most) const { return {std::min(count, most), at}; }
  Samples without_first(std::int64_t skipped) const {
    return {count - skipped, [whole = at, skipped](std::int64_t index) { return whole(index + skipped); }};
  }
};

Samples samples_of(std::vector<Example> examples);
Samples samples_of(const Dataset& data);

/// What stands in for data: the pipeline's examples, and variations of them.
Samples varied_examples(const Context& context);

/// Prompts for a decoder, with about so many tokens in all, which it has drawn from its own predictions. For 0 it
/// gives one, and otherwise two at least.
std::vector<Example> generated_text(const Context& context, std::int64_t tokens);

}  // namespace kiln::quantize
