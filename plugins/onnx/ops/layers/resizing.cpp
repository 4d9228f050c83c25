// `interpolate`. ONNX's Resize serves the cases in which it is exact, and the rest are computed one axis at a time.
#include <algorithm>
#include <cmath>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

enum class Interpolation : std::uint8_t { Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic };

struct ResizedAxis {
  std::int64_t axis = 0;
  Value from;
  Value to;
  std::optional<double> factor;  ///< If one is given, it sets the spacing even where the size had to be rounded.

  /// How many times larger it gets, if that is a whole number.
  std::optional<std::int64_t> multiple() const {
    if (factor)
      return *factor == std::floor(*factor) ? std::optional(static_cast<std::int64_t>(*factor)) : std::nullopt;
    const auto [before, after] = std::pair(from.as_int(), to.as_int());
    return before > 0 && after && *after % *before == 0 ? std::optional(*after / *before) : std::nullopt;
  }

  /// The distance between samples, rounded as PyTorch rounds it.
  Value spacing(Type type, bool aligns_corners) const {
    const auto real = [&](const Value& number) { return as_tensor(cast(number, type)); };
    if (aligns_corners) return where(to > 1, real(from - 1) / real(maximum(to - 1, 1)), 0);
    return factor ? real(1 / *factor) : real(from) / real(to);
  }
};

std::vector<ResizedAxis> resized_axes(const Call& call, const Value& x) {
  auto factors = call.list("scale_factors");
  for (const auto* name : {"scales", "scales_d", "scales_h", "scales_w"}) factors = joined(factors, call.list(name));
  const auto sizes = call.list("output_size");
  std::vector<ResizedAxis> axes;
  for (const auto i : counting(0, x.rank() - 2)) {
    const auto factor = std::ssize(factors) == x.rank() - 2 ? factors[i] : Value();
    if (factor.exists() && !factor.as_double())
      throw Unsupported("its `scale_factor` is computed: give it a `size` instead");
    auto to = sizes.empty() ? cast(x.size(i + 2) * factor, Type::Int64) : sizes.at(i);
    if (factor.exists() && factor.as_double() < 1) to = checked(to, to > 0, "a dimension is resized to nothing");
    axes.push_back({i + 2, x.size(i + 2), to, factor.exists() ? factor.as_double() : std::nullopt});
  }
  return axes;
}

/// Sums over the neighbours of each sample, repeating the edge.
Value interpolate_axis(const Value& x, const ResizedAxis& resized, bool is_cubic, bool aligns_corners) {
  const auto steps = cast(arange(resized.to), x.type());
  const auto spacing = resized.spacing(x.type(), aligns_corners);
  auto place = aligns_corners ? steps * spacing : (steps + 0.5) * spacing - 0.5;
  if (!is_cubic) place = where(resized.from == resized.to, steps, maximum(place, 0));
  Value sum = 0;
  for (const auto tap : is_cubic ? counting(-1, 3) : counting(0, 2)) {
    const auto gap = abs(place - (floor(place) + tap));
    const auto neighbours = take(x, resized.axis, clamp(cast(floor(place), Type::Int64) + tap, 0, resized.from - 1));
    sum = sum + neighbours * along(is_cubic ? cubic_weight(gap, -0.75) : 1 - gap, resized.axis, x.rank());
  }
  return sum;
}

/// Antialiasing widens the filter with the spacing, so each sample weighs every element.
Value smooth_axis(const Value& x, const ResizedAxis& resized, bool is_cubic, bool aligns_corners) {
  const auto spacing = resized.spacing(x.type(), aligns_corners);
  const auto centres = (cast(arange(resized.to), x.type()) + 0.5) * spacing;
  const auto gap = abs(unsqueeze(cast(arange(resized.from), x.type()), {1}) - centres + 0.5) / maximum(spacing, 1);
  const auto is_same_place = unsqueeze(arange(resized.from), {1}) == arange(resized.to);
  const auto weights = where(resized.from == resized.to, cast(is_same_place, x.type()),
                             is_cubic ? cubic_weight(gap, -0.5) : maximum(1 - gap, 0));
  return move_axes(matmul(move_axes(x, {resized.axis}, {-1}), weights / reduce("Sum", weights, {0})), {-1},
                   {resized.axis});
}

/// The index of each sample's nearest element.
Value nearest_places(const std::vector<ResizedAxis>& axes, const ResizedAxis& resized, bool is_exact) {
  const auto steps = arange(resized.to);
  const auto place = (cast(steps, Type::Float) + (is_exact ? 0.5 : 0)) * resized.spacing(Type::Float, false);
  auto nearest = minimum(cast(place, Type::Int64), resized.from - 1);
  if (is_exact || axes.size() != 2 || !resized.factor) return nearest;
  // PyTorch's kernel for small images disregards the factor along an axis that keeps or doubles its size.
  const auto is_small = axes[0].to + axes[1].to <= 128;
  return where(is_small && resized.to == resized.from, steps,
               where(is_small && resized.to == resized.from * 2, floor_divide(steps, 2), nearest));
}

/// Whether PyTorch's spacing, which is a float32, puts the start of every run of equal samples in its place.
bool repeats_evenly(std::int64_t multiple) {
  const auto spacing = static_cast<float>(1.0 / static_cast<double>(multiple));
  return std::ranges::all_of(counting(1, 4096), [&](std::int64_t index) {
    return static_cast<float>(index * multiple) * spacing >= static_cast<float>(index);
  });
}

/// Nothing where Resize would sample elsewhere than PyTorch.
Value with_resize(const Value& x, const std::vector<ResizedAxis>& axes, Interpolation mode, bool aligns_corners) {
  const bool is_nearest = mode == Interpolation::Nearest || mode == Interpolation::NearestExact;
  const auto is_exact = [&](const ResizedAxis& each) {
    return is_nearest ? each.multiple() > 0 && repeats_evenly(*each.multiple())
                      : mode == Interpolation::Linear && (each.multiple() || !each.factor || aligns_corners);
  };
  if (!std::ranges::all_of(axes, is_exact) || x.type() == Type::Double || x.numel().is_constant(0) ||
      (!is_nearest && x.rank() == 3))
    return {};
  auto sizes = x.sizes(0, 2);
  std::vector<float> scales{1, 1};
  for (const auto& each : axes) {
    sizes.push_back(each.to);
    if (each.multiple()) scales.push_back(static_cast<float>(*each.multiple()));
  }
  const Attributes attributes{{"coordinate_transformation_mode", is_nearest       ? "asymmetric"
                                                                 : aligns_corners ? "align_corners"
                                                                                  : "half_pixel"},
                              {"mode", is_nearest ? "nearest" : "linear"},
                              {"nearest_mode", "floor"}};
  const auto inputs =
      scales.size() == sizes.size() ? Values{x, {}, floats(scales)} : Values{x, {}, {}, vector_of(sizes)};
  return with_shape(emit("Resize", inputs, attributes), shape_from(sizes));
}

Argument lower_resize(Interpolation mode, const Call& call) {
  using enum Interpolation;
  const auto input = call.operand(0);
  const bool is_nearest = mode == Nearest || mode == NearestExact;
  if (!is_nearest && !input.is_floating())
    throw Unsupported("PyTorch interpolates integers in fixed point: convert them to float first");
  const bool aligns_corners = call.flag("align_corners");
  const auto axes = resized_axes(call, input);
  auto x = is_nearest ? input : widened(input);
  if (const auto result = with_resize(x, axes, mode, aligns_corners); result.exists())
    return cast(result, input.type());
  for (const auto& resized : axes) {
    if (is_nearest) {
      x = take(x, resized.axis, nearest_places(axes, resized, mode == NearestExact));
    } else {
      x = (mode == Linear || mode == Cubic ? interpolate_axis : smooth_axis)(
          x, resized, mode == Cubic || mode == SmoothCubic, aligns_corners);
    }
  }
  return cast(x, input.type());
}

}  // namespace

Value cubic_weight(const Value& gap, double a) {
  const auto near = ((a + 2) * gap - (a + 3)) * gap * gap + 1;
  return where(gap < 1, near, where(gap < 2, (((gap - 5) * gap + 8) * gap - 4) * a, 0));
}

void add_resizing(Table& table) {
  using enum Interpolation;
  const auto add = [&](std::initializer_list<std::string> names, Interpolation mode) {
    for (const auto& name : names) table.add(name + " " + name + ".vec", std::bind_front(lower_resize, mode));
  };
  add({"upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"}, Nearest);
  add({"_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d"}, NearestExact);
  add({"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"}, Linear);
  add({"upsample_bicubic2d"}, Cubic);
  add({"_upsample_bilinear2d_aa"}, SmoothLinear);
  add({"_upsample_bicubic2d_aa"}, SmoothCubic);
}

}  // namespace kiln::onnx
