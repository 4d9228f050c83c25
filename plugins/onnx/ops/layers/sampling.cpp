// `grid_sample` and `affine_grid`.
#include <array>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

// In the order of PyTorch's numbers.
enum class Sampling : std::uint8_t { Linear, Nearest, Cubic };
enum class Outside : std::uint8_t { Zeros, Border, Reflection };

/// An index along one axis, and its share in a sample.
struct Tap {
  Value index;
  Value weight;
};

struct Sampler {
  Sampling mode{};
  Outside outside{};
  bool aligns_corners = false;

  Value inside(const Value& place, const Value& size) const {
    if (outside == Outside::Zeros) return place;
    if (outside == Outside::Border) return clamp(place, 0, size - 1);
    const auto edge = aligns_corners ? 0.0 : -0.5;
    const auto span = maximum(aligns_corners ? size - 1 : size, 1);
    return clamp(span - abs(abs(place - edge) % (2 * span) - span) + edge, 0, size - 1);
  }

  std::vector<Tap> taps(const Value& coordinate, const Value& size) const {
    auto place = aligns_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    if (mode != Sampling::Cubic) place = inside(place, size);
    const auto first = mode == Sampling::Nearest ? emit("Round", {place}) : floor(place);
    std::vector<Tap> found;
    for (const auto offset :
         mode == Sampling::Cubic ? counting(-1, 3) : counting(0, mode == Sampling::Linear ? 2 : 1)) {
      const auto gap = abs(place - (first + offset));
      const auto index = mode == Sampling::Cubic ? inside(first + offset, size) : first + offset;
      const auto weight = mode == Sampling::Cubic    ? cubic_weight(gap, -0.75)
                          : mode == Sampling::Linear ? 1 - gap
                                                     : scalar(gap.type(), 1.0);
      found.push_back(
          {cast(clamp(index, 0, size - 1), Type::Int64), where(index >= 0 && index <= size - 1, weight, 0)});
    }
    return found;
  }

  Value sample(const Value& x, const Value& grid) const {
    const auto points = flatten(grid, 1, -2);
    std::vector<Tap> corners{{0, 1}};
    for (const auto axis : counting(2, x.rank())) {
      std::vector<Tap> next;
      // The grid has its coordinates last axis first.
      for (const auto& tap : taps(take(points, -1, x.rank() - 1 - axis), x.size(axis))) {
        for (const auto& corner : corners)
          next.push_back({corner.index * x.size(axis) + tap.index, corner.weight * tap.weight});
      }
      corners = std::move(next);
    }
    Value sum = 0;
    for (const auto& [index, weight] : corners)
      sum = sum + gather(flatten(x, 2), 2, expand(unsqueeze(index, {1}), {x.size(0), x.size(1), points.size(1)})) *
                      unsqueeze(weight, {1});
    return unflatten(sum, 2, grid.sizes(1, -1));
  }
};

Argument lower_grid_sampler(const Call& call) {
  const Sampler sampler{static_cast<Sampling>(call.integer("interpolation_mode")),
                        static_cast<Outside>(call.integer("padding_mode")), call.flag("align_corners")};
  const auto [x, grid] = std::pair(widened(call.tensor("input")), widened(call.tensor("grid")));
  // ONNX Runtime's kernel treats the edges differently in the other modes.
  const bool has_kernel = opset() >= 16 && x.rank() == 4 && x.type() == Type::Float &&
                          sampler.mode == Sampling::Linear && sampler.outside != Outside::Reflection;
  const auto result = !has_kernel ? sampler.sample(x, grid)
                                  : emit("GridSample", {x, grid},
                                         {{"align_corners", sampler.aligns_corners},
                                          {"mode", opset() >= 20 ? "linear" : "bilinear"},
                                          {"padding_mode", sampler.outside == Outside::Zeros ? "zeros" : "border"}});
  return cast(result, call.tensor("input").type());
}

Argument lower_affine_grid(const Call& call) {
  const auto theta = call.tensor("theta");
  auto sizes = call.list("size");
  sizes.erase(sizes.begin(), sizes.begin() + 2);
  Values coordinates{full(sizes, 1, theta.type())};
  for (const auto axis : counting(0, std::ssize(sizes))) {
    const auto& size = sizes[axis];
    const auto line = (2 * cast(arange(size), theta.type()) - (size - 1)) /
                      (call.flag("align_corners") ? maximum(size - 1, 1) : size);
    coordinates.insert(coordinates.begin(), expand(along(line, axis, std::ssize(sizes)), sizes));
  }
  return unflatten(matmul(flatten(stack(coordinates, -1), 0, -2), transpose(theta)), 1, sizes);
}

}  // namespace

void add_sampling(Table& table) {
  table.add("grid_sampler grid_sampler_2d grid_sampler_3d", lower_grid_sampler);
  table.add("affine_grid_generator", lower_affine_grid);
}

}  // namespace kiln::onnx
