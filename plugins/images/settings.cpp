#include "settings.hpp"

#include <algorithm>
#include <cmath>
#include <format>

namespace kiln::images {
namespace {

constexpr double longest_side = 1 << 15;

bool are_sides(const Numbers& sides) {
  return sides.size() <= 2 && std::ranges::all_of(sides, [](double side) {
           return side >= 1 && side <= longest_side && side == std::floor(side);
         });
}

}  // namespace

void Steps::declare(Declaration& stage) {
  stage.option("resize", resize, "The length of the shorter side, or [height, width].");
  stage.option("max_size", max_size, "The most that the longer side may have. Without `resize`, it gets this length.")
      .range(1, longest_side);
  stage.option("interpolation", interpolation, "The filter for resizing.").choices({"bilinear", "bicubic", "lanczos"});
  stage.option("antialias", antialias, "Whether shrinking averages all pixels, as Pillow does and OpenCV does not.");
  stage.option("resizer", resizer, "The library whose integer arithmetic to follow.")
      .choices({"pillow", "torchvision"});
  stage.option("crop", crop,
               "The side of the square to keep from the centre, or [height, width]. A smaller image is padded.");
  stage
      .option("crop_rounding", crop_rounding,
              "Where half a pixel of the margin goes. torchvision has even, and transformers down.")
      .choices({"even", "down"});
  stage.option("fill", fill, "The level of the padding.").range(0, 255);
  stage.option("scale", scale, "What the levels from 0 to 255 are multiplied by.");
  stage.option("mean", mean, "What is then subtracted, for all channels or for each of the model's.");
  stage.option("std", deviation, "What the result is divided by.");
  stage.option("model_channels", model_channels, "The order of the channels that the model takes.")
      .choices({"RGB", "BGR"});
}

std::optional<Steps::Problem> Steps::problem() const {
  for (const auto& [option, sides] : {std::pair{"resize", resize}, {"crop", crop}}) {
    if (!are_sides(sides))
      return Problem{option, std::format("`{}` takes one or two whole numbers of pixels", option),
                     "write 224, or [224, 320]"};
  }
  if (max_size && resize.size() == 2)
    return Problem{"max_size", "`resize` already gives both sides, so `max_size` can do nothing", "remove one of them"};
  if (!antialias && interpolation != "bilinear")
    return Problem{"antialias", "only bilinear resizing can go without antialiasing", "remove `antialias`"};
  if (!std::isnormal(scale))
    return Problem{"scale", "`scale` must be finite, and not zero", "write 1 to keep the levels"};
  if (!std::ranges::all_of(deviation, [](double each) { return each > 0 && std::isfinite(each); }))
    return Problem{"std", "each number of `std` must be above zero", "write it as in [0.229, 0.224, 0.225]"};
  if (std::ranges::any_of(mean, [&](double each) { return std::abs(each) > 255 * std::abs(scale); })) {
    return Problem{"mean", std::format("`mean` is beyond the values, which `scale` makes at most {:g}", 255 * scale),
                   "set `scale = 1` for a mean and a `std` in levels from 0 to 255"};
  }
  return std::nullopt;
}

}  // namespace kiln::images
