#pragma once

// Shapes whose sizes may follow a named, dynamic axis.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kiln {

/// The size of one dimension: `scale * axis + offset`, or just `offset` where there is no axis. The axis may be a sum
/// of several, as "past + new".
struct Dimension {
  std::string axis;
  std::int64_t scale = 1;
  std::int64_t offset = 0;
};

/// The axes whose sum a dimension follows: none, one or several.
std::vector<std::string> axes_of(const Dimension& size);
/// Its size, where those axes have these.
std::int64_t size_at(const Dimension& size, const std::map<std::string, std::int64_t>& axes);

/// A shape for people to read, such as "[batch, 3]".
std::string format_shape(const std::vector<Dimension>& shape);

/// The elements of a shape, as a float, which cannot overflow. An axis that is not given, or is empty, counts as 1.
double most_elements(const std::vector<Dimension>& shape, const std::map<std::string, std::int64_t>& axes);

}  // namespace kiln
