#include <algorithm>

#include <kiln/support/dimension.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

std::vector<std::string> axes_of(const Dimension& size) {
  Names axes;
  for (const auto& term : split(size.axis, '+')) {
    const auto first = term.find_first_not_of(' ');
    if (first != std::string::npos) axes.push_back(term.substr(first, term.find_last_not_of(' ') + 1 - first));
  }
  return axes;
}

std::int64_t size_at(const Dimension& size, const std::map<std::string, std::int64_t>& axes) {
  auto sum = size.offset;
  for (const auto& axis : axes_of(size)) sum += size.scale * axes.at(axis);
  return sum;
}

std::string format_shape(const std::vector<Dimension>& shape) {
  Names sizes;
  for (const auto& size : shape) sizes.push_back(size.axis.empty() ? std::to_string(size.offset) : size.axis);
  return "[" + join(sizes, ", ") + "]";
}

double most_elements(const std::vector<Dimension>& shape, const std::map<std::string, std::int64_t>& axes) {
  double count = 1;
  for (const auto& size : shape) {
    auto sum = static_cast<double>(size.offset);
    for (const auto& axis : axes_of(size))
      sum += axes.contains(axis) ? static_cast<double>(size.scale) * static_cast<double>(axes.at(axis)) : 0;
    count *= std::max(1.0, sum);
  }
  return count;
}

}  // namespace kiln
