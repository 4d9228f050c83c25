// Convolutions, and the operators that move patches and pixels between dimensions.
#include <algorithm>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

Value add_channel_bias(const Value& x, const Value& bias) {
  return bias.exists() ? x + along(bias, 0, x.rank() - 1) : x;
}

Value convolve(const Call& call, bool is_transposed) {
  const auto weight = call.tensor("weight");
  const auto spatial = weight.rank() - 2;
  const auto x = with_rank(call.operand(0), weight.rank());
  const auto dilations = call.per_axis("dilation", spatial);
  const auto strides = call.per_axis("stride", spatial);
  Ints kernel;
  for (const auto axis : counting(2, weight.rank())) kernel.push_back(weight.extent(axis).value_or(0));

  Ints pads(2 * spatial);
  for (const auto i : counting(0, spatial)) {
    if (!call.has_text("padding")) {
      pads[i] = pads[i + spatial] = call.per_axis("padding", spatial).at(i);
    } else if (call.constant<std::string>("padding") == "same") {
      const auto total = dilations.at(i) * (weight.fixed_extent(i + 2) - 1);
      pads[i] = total / 2;
      pads[i + spatial] = total - total / 2;
    }
  }
  // Output padding gives back some of what the padding cropped, and past that adds zeros.
  Values zeros;
  if (is_transposed) {
    for (auto i = spatial; i-- > 0;) {
      const auto extra = call.per_axis("output_padding", spatial).at(i);
      zeros = joined(zeros, {0, std::max<std::int64_t>(extra - pads[i + spatial], 0)});
      pads[i + spatial] = std::max<std::int64_t>(pads[i + spatial] - extra, 0);
    }
  }
  const bool adds_zeros = !std::ranges::all_of(zeros, [](const Value& amount) { return amount.is_constant(0); });

  Attributes attributes{
      {"dilations", dilations}, {"group", call.integer("groups")}, {"pads", pads}, {"strides", strides}};
  if (std::ranges::count(kernel, 0) == 0) attributes.push_back({"kernel_shape", kernel});
  const auto bias = call.tensor_or("bias");
  const auto operands = bias.exists() && !adds_zeros ? Values{x, weight, bias} : Values{x, weight};
  auto result = emit(is_transposed ? "ConvTranspose" : "Conv", operands, attributes);
  result = with_shape(result, Shape(x.rank()));
  if (adds_zeros) result = add_channel_bias(pad_with(result, zeros, 0), bias);
  return with_rank(result, call.operand(0).rank());
}

/// For each element of each patch, its place in the padded image: one row per place in the kernel.
Value patch_places(const Call& call, const Values& padded) {
  const auto kernel = call.per_axis("kernel_size", 2);
  const auto dilation = call.per_axis("dilation", 2);
  const auto stride = call.per_axis("stride", 2);
  const auto coordinates = [&](std::int64_t i) {
    const auto count = floor_divide(padded[i] - dilation[i] * (kernel[i] - 1) - 1, stride[i]) + 1;
    Builder::current().assume(count > 0, "an image is smaller than its patches");
    return along(arange(kernel[i]) * dilation[i], i, 4) + along(arange(count) * stride[i], i + 2, 4);
  };
  return reshape(coordinates(0) * padded[1] + coordinates(1), {kernel[0] * kernel[1], -1});
}

Argument lower_im2col(const Call& call) {
  const auto padding = call.per_axis("padding", 2);
  const auto x = pad_with(call.tensor("self"), {padding[1], padding[1], padding[0], padding[0]}, 0);
  return flatten(take(flatten(x, -2), -1, patch_places(call, x.sizes(-2))), -3, -2);
}

Argument lower_col2im(const Call& call) {
  const auto padding = call.per_axis("padding", 2);
  auto size = call.list("output_size");
  size.resize(2, size.front());
  const Values padded{size[0] + 2 * padding[0], size[1] + 2 * padding[1]};
  const auto places = patch_places(call, padded);
  const auto x = call.tensor("self");
  const auto patches = flatten(unflatten(x, -2, {floor_divide(x.size(-2), places.size(0)), places.size(0)}), -2);
  const auto blank = full(joined(patches.sizes(0, -1), {product(padded)}), 0, x.type());
  const auto image =
      unflatten(scatter(blank, -1, expand(flatten(places), patches.sizes()), patches, "add"), -1, padded);
  return narrow(narrow(image, -2, padding[0], size[0]), -1, padding[1], size[1]);
}

Argument lower_pixel_shuffle(const Call& call) {
  const auto x = call.tensor("self");
  const auto r = call.integer("upscale_factor");
  const auto channels = floor_divide(x.size(-3), r * r);
  const auto mixed = move_axes(unflatten(x, -3, {channels, r, r}), {-4, -3}, {-3, -1});
  return reshape(mixed, joined(x.sizes(0, -3), {channels, x.size(-2) * r, x.size(-1) * r}));
}

Argument lower_pixel_unshuffle(const Call& call) {
  const auto x = call.tensor("self");
  const auto r = call.integer("downscale_factor");
  const auto blocks =
      reshape(x, joined(x.sizes(0, -2), {floor_divide(x.size(-2), r), r, floor_divide(x.size(-1), r), r}));
  return flatten(move_axes(blocks, {-3, -1}, {-4, -3}), -5, -3);
}

Argument lower_channel_shuffle(const Call& call) {
  const auto x = call.tensor("self");
  const auto groups = call.tensor("groups");
  return reshape(transpose(unflatten(x, 1, {groups, floor_divide(x.size(1), groups)}), 1, 2), x.sizes());
}

}  // namespace

void add_convolution(Table& table) {
  table.add(
      "conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding convolution _convolution "
      "_convolution.deprecated _convolution_mode",
      [](const Call& call) { return convolve(call, call.flag("transposed")); });
  table.add("conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
            [](const Call& call) { return convolve(call, true); });
  table.add("im2col", lower_im2col);
  table.add("col2im", lower_col2im);
  table.add("pixel_shuffle", lower_pixel_shuffle);
  table.add("pixel_unshuffle", lower_pixel_unshuffle);
  table.add("channel_shuffle native_channel_shuffle", lower_channel_shuffle);
}

}  // namespace kiln::onnx
