// Fourier transforms, as products with matrices.
#include <numbers>

#include "ops/math/complex.hpp"

namespace kiln::onnx {
namespace {

/// How a transform is scaled: not at all, by the root of its length, or by its length.
enum class Scaling : std::uint8_t { None, Root, Length };

/// The first `bins` terms of the transform of length `n` along an axis, which may hold fewer than `n` elements.
Complex fourier(const Complex& x, std::int64_t axis, const Value& n, const Value& bins, bool is_inverse,
                Scaling scaling) {
  const auto turns = cast((unsqueeze(arange(x.real.size(axis)), {1}) * arange(bins)) % n, Type::Double) / n;
  const auto scale = scaling == Scaling::None ? 1.0 : 1 / (scaling == Scaling::Root ? sqrt(n) : n);
  const auto waves = polar(scale, turns * ((is_inverse ? 2 : -2) * std::numbers::pi)).map([&](const Value& part) {
    return cast(part, x.real.type());
  });
  const auto rows = x.map([&](const Value& part) { return move_axes(part, {axis}, {-1}); });
  return rows.times(waves, matmul).map([&](const Value& part) { return move_axes(part, {-1}, {axis}); });
}

struct Transform {
  bool is_inverse = false;
  bool is_real = false;  ///< Whether the signal is, so that the spectrum holds only half of the last axis.
  Scaling scaling{};
  Ints axes;
  Values lengths;

  Value apply(const Value& input) const {
    auto x = Complex::of(input.facts().is_complex ? input : floating(input));
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const auto& n = lengths[i];
      const bool is_halved = is_real && i + 1 == axes.size();
      const auto half = floor_divide(n, 2) + 1;
      x = x.map([&](const Value& part) { return slice(part, axes[i], 0, is_halved && is_inverse ? half : n); });
      if (is_halved && is_inverse) {
        // Each stored term stands for its mirror image too, but for those that are their own.
        const auto term = positions(x.real, axes[i]);
        x = x.map([&](const Value& part) { return part * cast(where(term == 0 || term * 2 == n, 1, 2), part.type()); });
      }
      x = fourier(x, axes[i], n, is_halved && !is_inverse ? half : n, is_inverse, scaling);
    }
    return is_real && is_inverse ? x.real : x.value();
  }
};

/// The functions of `torch.fft`, with one dimension or several.
Lowering fft(bool is_inverse, bool is_real) {
  return [=](const Call& call) {
    const auto x = Complex::of(call.tensor("self")).real;
    const auto norm = call.constant_or<std::string>("norm", "backward");
    Transform transform{is_inverse, is_real,
                        norm == "ortho"                     ? Scaling::Root
                        : (norm == "forward") != is_inverse ? Scaling::Length
                                                            : Scaling::None,
                        call.constant<Ints>("dim"), joined(call.list("n"), call.list("s"))};
    if (transform.axes.empty())
      transform.axes = counting(transform.lengths.empty() ? -x.rank() : -std::ssize(transform.lengths), 0);
    transform.lengths.resize(transform.axes.size(), -1);
    for (std::size_t i = 0; i < transform.axes.size(); ++i) {
      const auto size = x.size(transform.axes[i]);
      if (transform.lengths[i].is_constant(-1))
        transform.lengths[i] = is_real && is_inverse && i + 1 == transform.axes.size() ? 2 * (size - 1) : size;
    }
    return transform.apply(call.tensor("self"));
  };
}

/// The three operators that those decompose into.
Argument lower_core_fft(const Call& call) {
  const auto x = Complex::of(call.tensor("self")).real;
  const bool gives_signal = call.has("last_dim_size");
  Transform transform{gives_signal || !call.constant_or("forward", true), gives_signal || call.flag("onesided"),
                      static_cast<Scaling>(call.integer("normalization")), call.constant<Ints>("dim")};
  for (const auto axis : transform.axes) transform.lengths.push_back(x.size(axis));
  if (gives_signal) transform.lengths.back() = call.tensor("last_dim_size");
  return transform.apply(call.tensor("self"));
}

/// The window as a column, centred in a frame.
Value frame_window(const Call& call, Type type) {
  const auto n = call.integer("n_fft");
  const auto width = call.constant_or("win_length", n);
  const auto window = call.tensor_or("window", full({width}, 1, type));
  return unsqueeze(pad_with(window, {(n - width) / 2, n - width - (n - width) / 2}, 0), {1});
}

/// The index of each sample of each frame, with a column for each frame.
Value frame_places(std::int64_t length, std::int64_t hop, const Value& count) {
  return unsqueeze(arange(length), {1}) + arange(count) * hop;
}

/// Adds up the overlapping frames, and divides by the same sum of the squared window.
Argument lower_inverse_short_time_fourier(const Call& call) {
  if (call.flag("return_complex")) throw Unsupported("`return_complex` has no lowering");
  const auto n = call.integer("n_fft");
  const auto hop = call.constant_or("hop_length", n / 4);
  const Transform transform{true, true, call.flag("normalized") ? Scaling::Root : Scaling::Length, {-2}, {n}};
  const auto frames = transform.apply(call.tensor("self"));
  const auto window = frame_window(call, frames.type());
  const auto places = flatten(frame_places(n, hop, frames.size(-1)));
  const auto overlapped = [&](const Value& columns) {
    const auto samples = flatten(columns, -2);
    const auto blank = full(joined(samples.sizes(0, -1), {n + hop * (frames.size(-1) - 1)}), 0, frames.type());
    return scatter(blank, -1, expand(places, samples.sizes()), samples, "add");
  };
  const auto whole = overlapped(frames * window) / overlapped(expand(window * window, frames.sizes(-2)));
  const auto margin = call.flag("center") ? n / 2 : 0;
  const auto length = call.tensor_or("length", whole.size(-1) - 2 * margin);
  return pad_with(whole, {-margin, length + margin - whole.size(-1)}, 0);
}

Lowering short_time_fourier(Lowering pad) {
  return [pad = std::move(pad)](const Call& call) {
    const auto n = call.integer("n_fft");
    auto x = call.tensor("self");
    if (call.flag("center")) {
      const auto padded = pad(call.with("self", with_rank(x, 3))
                                  .with("pad", Values{n / 2, n / 2})
                                  .with("mode", call.constant<std::string>("pad_mode")));
      x = with_rank(std::get<Value>(padded), x.rank());
    }
    if (call.flag("align_to_window")) throw Unsupported("`align_to_window` has no lowering");
    const auto hop = call.constant_or("hop_length", n / 4);
    Builder::current().assume(x.size(-1) >= n, "a signal is shorter than `n_fft`");
    const auto frames = take(x, -1, frame_places(n, hop, floor_divide(x.size(-1) - n, hop) + 1));
    const Transform transform{
        false, call.constant_or("onesided", true), call.flag("normalized") ? Scaling::Root : Scaling::None, {-2}, {n}};
    return marked(transform.apply(frames * frame_window(call, x.type())), call.flag("return_complex"));
  };
}

Lowering shift_spectrum(Lowering roll, int direction) {
  return [roll = std::move(roll), direction](const Call& call) {
    const auto x = call.tensor("self");
    Values shifts;
    for (const auto axis : axes_in(call, x)) shifts.push_back(floor_divide(x.size(axis), 2) * direction);
    return roll(call.with("shifts", shifts).with("dims", values_of(axes_in(call, x))));
  };
}

}  // namespace

void add_fourier(Table& table) {
  table.add("fft_fftshift", shift_spectrum(*table.find("aten::roll"), 1));
  table.add("fft_ifftshift", shift_spectrum(*table.find("aten::roll"), -1));
  for (const std::string suffix : {"", "2", "n"}) {
    table.add("fft_fft" + suffix + " fft_fft" + suffix + ".complex", fft(false, false));
    table.add("fft_ifft" + suffix + " fft_ifft" + suffix + ".complex", fft(true, false));
    table.add("fft_rfft" + suffix, fft(false, true));
    table.add("fft_irfft" + suffix + " fft_irfft" + suffix + ".complex", fft(true, true));
  }
  table.add("_fft_r2c _fft_c2r.complex _fft_c2c.complex", lower_core_fft);
  table.add("istft.complex", lower_inverse_short_time_fourier);
  table.add("stft stft.center", short_time_fourier(*table.find("aten::pad")));
}

}  // namespace kiln::onnx
