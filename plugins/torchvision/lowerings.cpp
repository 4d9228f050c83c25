// torchvision's operators in ONNX.
#include <algorithm>
#include <cmath>
#include <limits>

#include <kiln/onnx.hpp>

namespace kiln::torchvision::lowerings {
namespace {

using namespace onnx;

/// An overlap in float32 exceeds this exactly if it exceeds the threshold, which is a float64.
float as_float_threshold(double threshold) {
  if (threshold < 0) throw Unsupported("ONNX takes no negative `iou_threshold`");
  const auto nearest = static_cast<float>(std::min(threshold, 1.0));
  return nearest > threshold ? std::nextafter(nearest, 0.0F) : nearest;
}

Argument lower_nms(const Call& call) {
  const auto boxes = cast(call.tensor("dets"), Type::Float);
  const auto scores = cast(call.tensor("scores"), Type::Float);
  // ONNX would turn a box with swapped corners round. In torchvision it overlaps nothing, as an empty one does.
  const auto starts = narrow(boxes, 1, 0, 2);
  const auto corners = concat({starts, emit("Max", {starts, narrow(boxes, 1, 2, 2)})}, 1);
  const auto kept = emit("NonMaxSuppression", {unsqueeze(corners, {0}), unsqueeze(scores, {0, 1}),
                                               ints({std::numeric_limits<std::int32_t>::max()}),
                                               floats({as_float_threshold(call.constant<double>("iou_threshold"))})});
  return take(with_shape(kept, {{}, {3}}), 1, 2);
}

/// The arguments that all pooling over regions has.
struct Regions {
  explicit Regions(const Call& call)
      : input(call.tensor("input")),
        x(cast(input, Type::Float)),
        rois(cast(call.tensor("rois"), Type::Float)),
        scale(call.tensor("spatial_scale").as_double().value_or(1)),
        rows(call.integer("pooled_height")),
        columns(call.integer("pooled_width")) {
    if (input.type() == Type::Double) throw Unsupported("ONNX Runtime pools over regions in float32 only");
    if (const auto given = call.tensor("spatial_scale"); !given.as_double())
      rois = concat({narrow(rois, 1, 0, 1), narrow(rois, 1, 1, 4) * given}, 1);
  }

  Value images() const { return cast(take(rois, 1, 0), Type::Int64); }
  /// 1 and 3 are the left and the right, and 2 and 4 the top and the bottom.
  Value edge(std::int64_t column) const { return take(rois, 1, column) * scale; }
  Value shaped(const Value& result) const {
    return with_shape(result, shape_from({rois.size(0), x.size(1), rows, columns}));
  }

  Value input;
  Value x;
  Value rois;
  double scale;
  std::int64_t rows;
  std::int64_t columns;
};

Value sampled(const Regions& regions, std::int64_t samples, bool is_aligned) {
  Attributes attributes{{"mode", "avg"},
                        {"output_height", regions.rows},
                        {"output_width", regions.columns},
                        {"sampling_ratio", std::max<std::int64_t>(samples, 0)},
                        {"spatial_scale", regions.scale}};
  if (is_aligned) require_opset(16, "aligned sampling");
  if (opset() >= 16)
    attributes.push_back({"coordinate_transformation_mode", is_aligned ? "half_pixel" : "output_half_pixel"});
  auto corners = narrow(regions.rois, 1, 1, 4);
  if (is_aligned && samples <= 0) {
    // A region with swapped corners gets no samples, but ONNX Runtime would try to make a negative number of them.
    const auto starts = narrow(corners, 1, 0, 2);
    corners = concat({starts, emit("Max", {starts, narrow(corners, 1, 2, 2)})}, 1);
  }
  return regions.shaped(emit("RoiAlign", {regions.x, corners, regions.images()}, attributes));
}

Argument lower_roi_align(const Call& call) {
  const Regions regions(call);
  return cast(sampled(regions, call.integer("sampling_ratio"), call.flag("aligned")), regions.input.type());
}

/// It pools every channel in every bin, and keeps those that belong together.
Argument lower_ps_roi_align(const Call& call) {
  const Regions regions(call);
  const auto samples = call.integer("sampling_ratio");
  const auto bins = regions.rows * regions.columns;
  const auto count = regions.rois.size(0);
  const auto channels = floor_divide(regions.x.size(1), bins);
  const auto all = reshape(sampled(regions, samples, true), {count, channels, bins * bins});
  auto own = reshape(take(all, 2, arange(bins) * (bins + 1)), {count, channels, regions.rows, regions.columns});
  if (samples <= 0) {
    const auto samples_along = [&](std::int64_t first, std::int64_t parts) {
      return ceil(((regions.edge(first + 2) - 0.5) - (regions.edge(first) - 0.5)) / parts);
    };
    const auto has_none = samples_along(1, regions.columns) * samples_along(2, regions.rows) == 0;
    own = where(along(has_none, 0, 4), std::numeric_limits<double>::quiet_NaN(), own);
  }
  return Values{cast(own, regions.input.type())};
}

Argument lower_roi_pool(const Call& call) {
  const Regions regions(call);
  const auto largest = emit("MaxRoiPool", {regions.x, regions.rois},
                            {{"pooled_shape", Ints{regions.rows, regions.columns}}, {"spatial_scale", regions.scale}});
  return Values{cast(regions.shaped(largest), regions.input.type())};
}

/// The first pixel of each bin along one side, and the one after its last, as [regions, bins].
std::pair<Value, Value> pixels_of_bins(const Regions& regions, std::int64_t first, std::int64_t bins,
                                       const Value& size) {
  const auto rounded = [](const Value& edge) {  // Halves go away from zero.
    const auto wide = cast(edge, Type::Double);
    return unsqueeze(cast(wide + where(wide < 0, -0.5, 0.5), Type::Int64), {1});
  };
  const auto start = rounded(regions.edge(first));
  const auto width = cast(maximum(rounded(regions.edge(first + 2)) - start, 1), Type::Float) / bins;
  const auto steps = cast(arange(bins), Type::Float);
  const auto within_image = [&](const Value& offset) { return clamp(start + cast(offset, Type::Int64), 0, size - 1); };
  return {within_image(floor(steps * width)), within_image(ceil((steps + 1) * width))};
}

/// The sum of a bin comes from four corners of the image's running sums, which need float64.
Argument lower_ps_roi_pool(const Call& call) {
  const Regions regions(call);
  const auto& x = regions.x;
  const auto height = x.size(2);
  const auto width = x.size(3);
  const auto bins = regions.rows * regions.columns;
  const auto sum_before = [](const Value& values, std::int64_t axis) {
    return emit("CumSum", {values, scalar(Type::Int64, axis)}, {{"exclusive", 1}});
  };
  const auto sums = flatten(sum_before(sum_before(cast(x, Type::Double), 2), 3));
  const auto channels = reshape(arange(x.size(1)), {1, floor_divide(x.size(1), bins), regions.rows, regions.columns});
  const auto planes = (along(regions.images(), 0, 4) * x.size(1) + channels) * height;

  const auto [top, bottom] = pixels_of_bins(regions, 2, regions.rows, height);
  const auto [left, right] = pixels_of_bins(regions, 1, regions.columns, width);
  const auto down = [](const Value& rows) { return unsqueeze(rows, {1, 3}); };
  const auto across = [](const Value& columns) { return unsqueeze(columns, {1, 2}); };
  const auto corner = [&](const Value& row, const Value& column) {
    return take(sums, 0, (planes + down(row)) * width + across(column));
  };
  const auto total = corner(bottom, right) - corner(bottom, left) - (corner(top, right) - corner(top, left));
  const auto area = cast(maximum(down(bottom - top) * across(right - left), 1), Type::Double);
  return Values{cast(total / area, regions.input.type())};
}

/// `pixels` has a row of channels for each pixel of each plane, and `planes` says which one each place lies in.
Value sampled_at(const Value& pixels, const Value& planes, const Value& y, const Value& x, const Values& sides) {
  Value sum = 0;
  for (const auto& row : {floor(y), floor(y) + 1}) {
    for (const auto& column : {floor(x), floor(x) + 1}) {
      const auto is_inside = row >= 0 && row < sides[0] && column >= 0 && column < sides[1];
      const auto place =
          where(is_inside, (planes * sides[0] + cast(row, Type::Int64)) * sides[1] + cast(column, Type::Int64), 0);
      const auto share = where(is_inside, (1 - abs(y - row)) * (1 - abs(x - column)), 0);
      sum = sum + take(pixels, 0, place) * unsqueeze(share, {-1});
    }
  }
  return sum;
}

/// ONNX has an operator for it from opset 19 on, but few runtimes have its kernel.
Argument lower_deform_conv2d(const Call& call) {
  const auto input = widened(call.tensor("input"));
  const auto weight = widened(call.tensor("weight"));
  const auto offset = widened(call.tensor("offset"));
  const auto groups = call.integer("groups");
  const auto parts = call.integer("offset_groups");
  const auto kernel_width = weight.fixed_extent(3);
  const auto taps = weight.fixed_extent(2) * kernel_width;
  const auto images = input.size(0);
  const auto rows = offset.size(2);
  const auto columns = offset.size(3);
  const auto channels = weight.fixed_extent(1) * groups;

  // Places are [images, parts, taps, rows, columns].
  const auto shifts = reshape(offset, {images, parts, taps, 2, rows, columns});
  const auto tap = along(arange(taps), 0, 3);
  const auto y = take(shifts, 3, 0) + (floor_divide(tap, kernel_width) * call.integer("dilation_h") +
                                       along(arange(rows), 0, 2) * call.integer("stride_h") - call.integer("pad_h"));
  const auto x = take(shifts, 3, 1) + (tap % kernel_width * call.integer("dilation_w") +
                                       arange(columns) * call.integer("stride_w") - call.integer("pad_w"));
  const auto pixels = flatten(move_axes(unflatten(input, 1, {parts, channels / parts}), {2}, {-1}), 0, 3);
  const auto planes = reshape(arange(images * parts), {images, parts, 1, 1, 1});
  auto samples = sampled_at(pixels, planes, y, x, input.sizes(2));
  if (call.flag("use_mask"))
    samples = samples * reshape(widened(call.tensor("mask")), {images, parts, taps, rows, columns, 1});

  // With the taps of each channel as channels, the rest is a convolution by one pixel.
  const auto unrolled = reshape(move_axes(samples, {-1}, {2}), {images, channels * taps, rows, columns});
  const auto filters = reshape(weight, {weight.size(0), channels / groups * taps, 1, 1});
  return cast(emit("Conv", {unrolled, filters, widened(call.tensor("bias"))}, {{"group", groups}}),
              call.tensor("input").type());
}

class Translations final : public Lowerings {
 public:
  void add_to(Table& table) const override {
    const auto add = [&](const std::string& name, const Lowering& lowering) {
      if (!table.find("torchvision::" + name))
        table.add("torchvision::" + name, lowering);  // A user's own comes first.
    };
    add("nms", lower_nms);
    add("roi_align", lower_roi_align);
    add("ps_roi_align", lower_ps_roi_align);
    add("roi_pool", lower_roi_pool);
    add("ps_roi_pool", lower_ps_roi_pool);
    add("deform_conv2d", lower_deform_conv2d);
  }
};

}  // namespace

KILN_ONNX_LOWERINGS(Translations, "torchvision")

}  // namespace kiln::torchvision::lowerings
