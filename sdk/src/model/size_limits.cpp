#include "model/size_limits.hpp"

#include <algorithm>
#include <format>
#include <map>

#include "model/architecture.hpp"

namespace kiln {
namespace {

bool is_in_name(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.';
}

/// Replaces whole names only, so that `x` leaves `max` and `x.y` alone.
std::string renamed(const std::string& text, const std::map<std::string, std::string>& names) {
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    const auto found = std::ranges::find_if(names, [&](const auto& pair) {
      const auto& old = pair.first;
      return text.compare(at, old.size(), old) == 0 && (at == 0 || !is_in_name(text[at - 1])) &&
             !is_in_name(text[at + old.size()]);
    });
    result += found == names.end() ? text.substr(at, 1) : found->second;
    at += found == names.end() ? 1 : found->first.size();
  }
  return result;
}

/// "batch", or "(2*n + 1)"
std::string label_of(const Dimension& size) {
  if (size.axis.empty()) return std::to_string(size.offset);
  if (size.scale == 1 && size.offset == 0) return size.axis;
  return std::format("({}{}{})", size.scale == 1 ? "" : std::format("{}*", size.scale), size.axis,
                     size.offset == 0 ? "" : std::format(" {} {}", size.offset < 0 ? '-' : '+', std::abs(size.offset)));
}

/// Each dynamic dimension, as in "x.size(0)", with its label.
std::vector<std::pair<std::string, std::string>> labels_of(const std::vector<InputShape>& shapes) {
  std::vector<std::pair<std::string, std::string>> labels;
  for (const auto& [name, shape] : shapes) {
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (!shape[i].axis.empty()) labels.emplace_back(std::format("{}.size({})", name, i), label_of(shape[i]));
    }
  }
  return labels;
}

}  // namespace

std::vector<InputShape> shapes_of(const std::vector<RecordedInput>& inputs) {
  std::vector<InputShape> shapes;
  for (const auto& input : inputs) {
    if (input.spec.shape) shapes.push_back({input.spec.name, *input.spec.shape});
  }
  return shapes;
}

std::string by_dimension(const std::string& condition, const std::vector<InputShape>& shapes) {
  std::map<std::string, std::string> dimensions;
  for (const auto& [dimension, label] : labels_of(shapes)) dimensions.emplace(label, dimension);
  return renamed(condition, dimensions);
}

SizeLimits by_axis(const SizeLimits& limits, const std::vector<InputShape>& shapes) {
  const auto labels = labels_of(shapes);
  SizeLimits named;
  for (const auto& limit : limits) {
    const auto condition = renamed(limit.condition, {labels.begin(), labels.end()});
    const auto is_vacuous = [&](const auto& pair) { return condition == pair.second + " == " + pair.second; };
    if (std::ranges::none_of(labels, is_vacuous) && std::ranges::count(named, condition, &SizeLimit::condition) == 0)
      named.push_back({condition, limit.source});
  }
  return named;
}

Names accepted_sizes(const Model& model, const EntryPoint& entry, const std::vector<InputShape>& shapes) {
  Names lines;
  for (const auto& [name, shape] : shapes) {
    Names labels;
    std::ranges::transform(shape, std::back_inserter(labels), label_of);
    if (!shape.empty()) lines.push_back(std::format("{}: [{}]", name, join(labels, ", ")));
  }
  const auto located = model.locate(entry);
  for (const auto& [condition, source] :
       by_axis(model.architecture().size_limits(located.layer, located.method), shapes))
    lines.push_back(source.empty() ? condition : std::format("{} ({})", condition, source));
  return lines;
}

}  // namespace kiln
