#pragma once

#include <map>
#include <memory>

#include <kiln/stage/drift.hpp>

namespace kiln {

/// By the `id` of the example that they vary. They are kept so that models remember their outputs.
using Variations = std::map<std::uint64_t, std::vector<Example>>;

/// Null where the pipeline gives the data, which is then the user's own measure.
inline constexpr Slot<std::shared_ptr<Variations>> known_variations{"variations"};

}  // namespace kiln
