// COCO's mean average precision, for objects of all sizes and at most 100 detections of a class in an image.
#include <algorithm>
#include <array>
#include <bitset>
#include <map>
#include <ranges>

#include "detections.hpp"

namespace kiln::evaluate {
namespace {

constexpr std::size_t most_detections = 100;
constexpr std::size_t overlap_steps = 10;  ///< From 0.5 to 0.95.
constexpr int recall_steps = 100;

/// Rounded as NumPy's `linspace` rounds them, which decides where an overlap is just that.
double least_overlap(std::size_t step) {
  return step + 1 == overlap_steps ? 0.95 : static_cast<double>(step) * ((0.95 - 0.5) / (overlap_steps - 1)) + 0.5;
}

struct Box {
  double left;
  double top;
  double width;
  double height;

  double area() const { return width * height; }
};

struct Object {
  Box box;
  bool is_crowd;  ///< It may take any number of detections, which then count neither way.

  double overlap_with(const Box& found) const {
    const auto across = std::min(box.left + box.width, found.left + found.width) - std::max(box.left, found.left);
    const auto down = std::min(box.top + box.height, found.top + found.height) - std::max(box.top, found.top);
    if (across <= 0 || down <= 0) return 0;
    return across * down / (is_crowd ? found.area() : found.area() + box.area() - across * down);
  }
};

struct Detection {
  Box box;
  double score;
  // For each least overlap.
  std::bitset<overlap_steps> is_right;
  std::bitset<overlap_steps> is_ignored;
};

/// Each detection, the best first, takes the free object that it overlaps most. A crowd is only the last resort.
void match(std::vector<Detection>& detections, const std::vector<Object>& crowds_last, std::size_t step) {
  std::vector<bool> is_taken(crowds_last.size());
  for (auto& detection : detections) {
    std::optional<std::size_t> best;
    auto to_beat = least_overlap(step);
    for (std::size_t i = 0; i < crowds_last.size(); ++i) {
      const auto& object = crowds_last[i];
      if (best && object.is_crowd && !crowds_last[*best].is_crowd) break;
      const auto overlap = object.overlap_with(detection.box);
      if ((is_taken[i] && !object.is_crowd) || !(overlap >= to_beat)) continue;
      best = i;
      to_beat = overlap;
    }
    if (best) is_taken[*best] = true;
    detection.is_right[step] = best.has_value();
    detection.is_ignored[step] = best ? crowds_last[*best].is_crowd : detection.box.area() < 0;
  }
}

/// The mean, over evenly spaced recalls, of the best precision that reaches each.
double average_precision(const std::vector<Detection>& best_first, double objects, std::size_t step) {
  std::vector<double> recalls;
  std::vector<double> precisions;
  double right = 0;
  for (const auto& detection : best_first) {
    if (detection.is_ignored[step]) continue;
    right += detection.is_right[step] ? 1 : 0;
    recalls.push_back(right / objects);
    precisions.push_back(right / static_cast<double>(recalls.size()));
  }
  for (auto i = precisions.size(); i-- > 1;) precisions[i - 1] = std::max(precisions[i - 1], precisions[i]);
  double sum = 0;
  for (int i = 0; i <= recall_steps; ++i) {
    const auto reached = std::ranges::lower_bound(recalls, i * (1.0 / recall_steps));
    if (reached != recalls.end()) sum += precisions[reached - recalls.begin()];
  }
  return sum / (recall_steps + 1);
}

template <std::size_t Steps>
class MeanAveragePrecision final : public DetectionMetric {
 public:
  void add(const at::Tensor& outputs, const at::Tensor& targets) override {
    std::map<double, std::vector<Object>> objects;
    const auto labels = targets.accessor<double, 2>();
    for (std::int64_t i = 0; i < labels.size(0); ++i) {
      using enum annotation::Column;
      const auto row = labels[i];
      if (!(row[Class] >= 0)) continue;
      const bool is_crowd = row.size(0) > IsCrowd && row[IsCrowd] != 0;
      objects[row[Class]].push_back({{row[Left], row[Top], row[Width], row[Height]}, is_crowd});
      classes_[row[Class]].objects += is_crowd ? 0 : 1;
    }

    std::map<double, std::vector<Detection>> detections;
    const auto ranked =
        outputs.index_select(0, outputs.select(1, 4).argsort(/*stable=*/true, 0, /*descending=*/true)).nan_to_num();
    const auto rows = ranked.accessor<double, 2>();
    for (std::int64_t i = 0; i < rows.size(0); ++i) {
      const auto row = rows[i];
      auto& own = detections[row[5]];
      if (own.size() < most_detections) own.push_back({{row[0], row[1], row[2] - row[0], row[3] - row[1]}, row[4]});
    }

    for (auto& [label, own] : detections) {
      std::ranges::stable_sort(objects[label], {}, &Object::is_crowd);
      for (std::size_t step = 0; step < Steps; ++step) match(own, objects[label], step);
      std::ranges::copy(own, std::back_inserter(classes_[label].detections));
    }
  }

  /// A class with no object counts for nothing.
  double value() const override {
    double sum = 0;
    double count = 0;
    for (auto [detections, objects] : classes_ | std::views::values) {
      if (objects == 0) continue;
      std::ranges::stable_sort(detections, std::greater(), &Detection::score);
      for (std::size_t step = 0; step < Steps; ++step) sum += average_precision(detections, objects, step);
      count += Steps;
    }
    if (count == 0) throw Error("the data has no object to find", "give images that have annotations");
    return sum / count;
  }

 private:
  struct OfClass {
    std::vector<Detection> detections;
    double objects = 0;
  };

  std::map<double, OfClass> classes_;
};

}  // namespace

KILN_METRIC(MeanAveragePrecision<overlap_steps>, "map")
KILN_METRIC(MeanAveragePrecision<1>, "map50")

}  // namespace kiln::evaluate
