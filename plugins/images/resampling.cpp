#include "resampling.hpp"

#include <format>

namespace kiln::images {
namespace {

/// Each sets `new_height` and `new_width`.
std::string new_size(const Steps& steps) {
  if (steps.resize.size() == 2)
    return std::format("  new_height, new_width = {}, {}\n", steps.resize[0], steps.resize[1]);
  if (steps.resize.empty() && !steps.max_size) return "  new_height, new_width = height, width\n";
  if (steps.resize.empty()) {
    return std::format(R"(  ratio = {} / max(height, width)
  new_height, new_width = max(int(round(height * ratio)), 1), max(int(round(width * ratio)), 1)
)",
                       *steps.max_size);
  }
  // These are the steps of transformers. With no `max_size`, torchvision's give the same.
  const auto limited = steps.max_size ? std::format(R"(  if longer / shorter * wanted > {0}:
    wanted = {0} * shorter / longer
)",
                                                    *steps.max_size)
                                      : "";
  return std::format(R"(  shorter, longer = min(height, width), max(height, width)
  wanted = {:.1f}
{}  new_shorter = max(int(round(wanted)), 1)
  new_longer = longer if shorter == new_shorter else int(wanted * longer / shorter)
  new_height = new_shorter if height <= width else new_longer
  new_width = new_longer if height <= width else new_shorter
)",
                     steps.resize[0], limited);
}

std::string placing(const Steps& steps) {
  const auto start = [&](const char* side, double kept) {
    return std::format("self._margin({} - {})", side, static_cast<std::int64_t>(kept));
  };
  const auto starts = steps.crop.empty()
                          ? "0, 0"
                          : start("new_height", steps.crop.front()) + ", " + start("new_width", steps.crop.back());
  return std::format(R"(
def _margin(self, excess: int) -> int:
  return int({}(max(excess, 0) / 2)) - max(-excess, 0) // 2

def _placing(self, height: int, width: int) -> Tuple[int, int, int, int]:
{}  return new_height, new_width, {}
)",
                     steps.crop_rounding == "even" ? "round" : "float", new_size(steps), starts);
}

struct Filter {
  int radius;
  const char* weight;  ///< At the distance `gap`, which is less than the radius.
};

Filter filter_of(const Steps& steps) {
  if (steps.interpolation == "bilinear") return {1, "1.0 - gap"};
  if (steps.interpolation == "bicubic")
    return {
        2,
        "torch.where(gap < 1.0, (1.5 * gap - 2.5) * gap * gap + 1.0, (((gap - 5.0) * gap + 8.0) * gap - 4.0) * -0.5)"};
  return {3, "torch.sinc(gap) * torch.sinc(gap / 3.0)"};
}

/// `_taps` gives, for each tap and each new pixel, the old pixel that it reads and its weight in units.
/// `_resampled` resizes the first dimension, and keeps `count` of its pixels from `first` on.
std::string resampling(const Steps& steps) {
  const auto [radius, weight] = filter_of(steps);
  // Pillow's weights have 22 bits after the point, and torchvision's as many as let them fit int16.
  const char* unit = steps.resizer == "pillow"
                         ? "powers[-1]"
                         : "torch.where(weights.max() * powers + 0.5 < 32768.0, powers, powers[0]).max()";
  return std::format(R"(
def _taps(self, size: int, new_size: int) -> Tuple[Tensor, Tensor, Tensor]:
  step = size / new_size
  stretch = {0}
  reach = {1} * stretch
  centres = (torch.arange(new_size).to(7) + 0.5) * step
  first = (centres - reach + 0.5).to(4).clamp(min=0)
  end = (centres + reach + 0.5).to(4).clamp(max=size)
  places = first + torch.arange(int((end - first).max())).unsqueeze(1)
  gap = ((places.to(7) - centres + 0.5) * (1.0 / stretch)).abs()
  weights = ({2}).masked_fill(torch.logical_or(places >= end, gap >= {1}), 0.0)
  weights = weights / weights.sum(0)
  powers = torch.pow(2.0, torch.arange(23).to(7))
  unit = {3}
  return places.clamp(max=size - 1), (weights * unit + 0.5 * weights.sign()).to(3), unit.to(3)

def _resampled(self, pixels: Tensor, new_size: int, first: int, count: int) -> Tensor:
  kept = (torch.arange(count) + first).clamp(0, new_size - 1)
  places, weights, unit = self._taps(pixels.size(0), new_size)
  places, weights = places.index_select(1, kept), weights.index_select(1, kept)
  total = pixels.index_select(0, places[0]).to(3) * weights[0].view(-1, 1, 1, 1) + torch.div(unit, 2, rounding_mode="trunc")
  for tap in range(1, places.size(0)):
    total = total + pixels.index_select(0, places[tap]).to(3) * weights[tap].view(-1, 1, 1, 1)
  return torch.div(total.clamp(min=0), unit, rounding_mode="trunc").clamp(max=255).to(0)
)",
                     steps.antialias ? "max(step, 1.0)" : "1.0", radius, weight, unit);
}

constexpr auto cropping = R"(
def _resampled(self, pixels: Tensor, new_size: int, first: int, count: int) -> Tensor:
  return pixels.index_select(0, (torch.arange(count) + first).clamp(0, new_size - 1))
)";

}  // namespace

// Outside Python, the compiler knows a `dtype` only by its number: 0 is uint8, 3 int32, 4 int64 and 7 float64.
std::string framing_methods(const Steps& steps) {
  const bool resizes = !steps.resize.empty() || steps.max_size;
  if (!resizes && steps.crop.empty())
    return placing(steps) + "\ndef _framed(self, images: Tensor) -> Tensor:\n  return images.permute(0, 3, 1, 2)\n";
  const auto counts =
      steps.crop.empty() ? "new_height, new_width" : std::format("{}, {}", steps.crop.front(), steps.crop.back());
  const auto padded =
      std::format(R"(  down, across = (torch.arange(rows) + top).unsqueeze(1), torch.arange(columns) + left
  is_outside = torch.logical_or(torch.logical_or(down < 0, down >= new_height), torch.logical_or(across < 0, across >= new_width))
  framed = framed.masked_fill(is_outside, {})
)",
                  steps.fill);
  return placing(steps) + (resizes ? resampling(steps) : cropping) +
         std::format(R"(
def _framed(self, images: Tensor) -> Tensor:
  new_height, new_width, top, left = self._placing(images.size(1), images.size(2))
  rows, columns = {}
  narrowed = self._resampled(images.permute(2, 0, 3, 1).contiguous(), new_width, left, columns)
  framed = self._resampled(narrowed.permute(3, 1, 2, 0).contiguous(), new_height, top, rows).permute(1, 2, 0, 3)
{}  return framed
)",
                     counts, steps.crop.empty() ? "" : padded);
}

}  // namespace kiln::images
