#pragma once

#include <string>
#include <vector>

#include <kiln/model/model.hpp>

namespace kiln {

/// A condition on the sizes of a method's inputs, as text for people. It calls a size `x.size(0)`.
struct SizeLimit {
  std::string condition;
  std::string source;  ///< The line of the model that makes it, if that is known.
};
using SizeLimits = std::vector<SizeLimit>;

/// The inputs that have a shape.
std::vector<InputShape> shapes_of(const std::vector<RecordedInput>& inputs);

/// A condition with `x.size(0)` in place of the name of that dimension's axis.
std::string by_dimension(const std::string& condition, const std::vector<InputShape>& shapes);
/// The reverse, for several. Those that then say the same become one, and those that say nothing go.
SizeLimits by_axis(const SizeLimits& limits, const std::vector<InputShape>& shapes);

}  // namespace kiln
