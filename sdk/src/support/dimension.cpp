#include <algorithm>

#include <kiln/support/dimension.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

std::string format_shape(const std::vector<Dimension>& shape) {
  Names sizes;
  for (const auto& size : shape) sizes.push_back(size.axis.empty() ? std::to_string(size.offset) : size.axis);
  return "[" + join(sizes, ", ") + "]";
}

double most_elements(const std::vector<Dimension>& shape, const std::map<std::string, std::int64_t>& axes) {
  double count = 1;
  for (const auto& [axis, scale, offset] : shape) {
    const auto varying = axes.contains(axis) ? static_cast<double>(scale) * static_cast<double>(axes.at(axis)) : 0;
    count *= std::max(1.0, varying + static_cast<double>(offset));
  }
  return count;
}

}  // namespace kiln
