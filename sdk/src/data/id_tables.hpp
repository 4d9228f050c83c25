#pragma once

#include <cstdint>
#include <optional>

#include <kiln/model/model.hpp>

namespace kiln {

/// How many ids one tensor among an example's arguments can take: the rows of the smallest table that it indexes.
/// Nothing if the graph does not show that it indexes any.
std::optional<std::int64_t> id_count(const Model& model, const Example& example, const at::Tensor& input);

}  // namespace kiln
