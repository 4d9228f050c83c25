// Complex numbers, which ONNX lacks, as pairs in a last dimension; and Fourier transforms as products with matrices.
#include <algorithm>
#include <numbers>

#include <kiln/text.hpp>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

Value marked(const Value& pairs, bool is_complex) {
  auto facts = pairs.facts();
  facts.is_complex = is_complex;
  return Value(facts);
}

struct Complex {
  Value real;
  Value imaginary;

  static Complex of(const Value& x) {
    if (!x.facts().is_complex) return {x, x.rank() == 0 ? cast(0, x.type()) : full(x.sizes(), 0, x.type())};
    return {take(marked(x, false), -1, 0), take(marked(x, false), -1, 1)};
  }

  Value value() const {
    const auto sizes = broadcast_sizes({real, imaginary});
    return marked(stack({expand(real, sizes), expand(imaginary, sizes)}, -1), true);
  }
  Complex conjugate() const { return {real, -imaginary}; }
  Value squared_magnitude() const { return real * real + imaginary * imaginary; }
  template <class Function>
  Complex map(Function function) const {
    return {function(real), function(imaginary)};
  }
  template <class Product>
  Complex times(const Complex& other, Product product) const {
    return {product(real, other.real) - product(imaginary, other.imaginary),
            product(real, other.imaginary) + product(imaginary, other.real)};
  }
};

Complex polar(const Value& radius, const Value& angle) {
  return {radius * emit("Cos", {angle}), radius * emit("Sin", {angle})};
}

/// For an operator that is linear in the named arguments: the real lowering, on each part.
Lowering by_parts(Lowering real, Names arguments = {}) {
  return [real = std::move(real), arguments = std::move(arguments)](const Call& call) -> Argument {
    const auto on = [&](Value Complex::* part) {
      auto changed = call;
      for (const auto& name : arguments.empty() ? Names{call.name_at(0)} : arguments) {
        auto items = call.list(name);
        for (auto& item : items) item = Complex::of(item).*part;
        changed = changed.with(name, call.has_list(name) ? Argument(items) : items.front());
      }
      return real(changed);
    };
    auto results = on(&Complex::real);
    const auto imaginary = on(&Complex::imaginary);
    if (const auto* single = std::get_if<Value>(&results)) return Complex{*single, std::get<Value>(imaginary)}.value();
    for (std::size_t i = 0; auto& each : std::get<Values>(results))
      each = Complex{each, std::get<Values>(imaginary)[i++]}.value();
    return results;
  };
}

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

template <class Function>
Lowering on_complex(Function function) {
  return [=](const Call& call) { return function(Complex::of(call.operand(0))); };
}

template <class Function>
Lowering on_complex_pair(Function function) {
  return [=](const Call& call) { return function(Complex::of(call.operand(0)), Complex::of(call.operand(1))).value(); };
}

void add_complex_arithmetic(Table& table) {
  table.add("view_as_complex", [](const Call& call) { return marked(call.operand(0), true); });
  table.add("view_as_real.complex", [](const Call& call) { return marked(call.operand(0), false); });
  table.add("complex", [](const Call& call) { return Complex{call.operand(0), call.operand(1)}.value(); });
  table.add("polar", [](const Call& call) { return polar(call.operand(0), call.operand(1)).value(); });
  table.add("real.complex", on_complex([](const Complex& z) { return z.real; }));
  table.add("imag.complex", on_complex([](const Complex& z) { return z.imaginary; }));
  table.add("abs.complex", on_complex([](const Complex& z) { return sqrt(z.squared_magnitude()); }));
  table.add("conj.complex _conj.complex conj_physical.complex",
            on_complex([](const Complex& z) { return z.conjugate().value(); }));
  table.add("exp.complex", on_complex([](const Complex& z) { return polar(exp(z.real), z.imaginary).value(); }));
  table.add("angle.complex", [arctangent = *table.find("aten::atan2")](const Call& call) {
    const auto z = Complex::of(call.operand(0));
    return arctangent(call.with("self", z.imaginary).with("other", z.real));
  });
  table.add("mul.complex",
            on_complex_pair([](const Complex& a, const Complex& b) { return a.times(b, std::multiplies()); }));
  table.add("matmul.complex mm.complex bmm.complex",
            on_complex_pair([](const Complex& a, const Complex& b) { return a.times(b, matmul); }));
  table.add("div.complex", on_complex_pair([](const Complex& a, const Complex& b) {
              return a.times(b.conjugate(), std::multiplies()).map([&](const Value& part) {
                return part / b.squared_magnitude();
              });
            }));
  table.add("size.complex", [size = *table.find("aten::size")](const Call& call) {
    return size(call.with("self", Complex::of(call.operand(0)).real));
  });
  table.add("dim.complex", on_complex([](const Complex& z) { return Value(z.real.rank()); }));
  table.add("is_complex.complex", [](const Call&) { return Value(true); });
  table.add("to.complex", [](const Call& call) {
    if (call.has("other") || call.operand(0).type() != Type::Float || call.constant_or("dtype", complex64) != complex64)
      throw Unsupported("only the device of a complex tensor can change");
    return call.operand(0);
  });
}

}  // namespace

Value to_complex64(const Value& x) { return Complex::of(cast(x, Type::Float)).value(); }

void add_complex(Table& table) {
  add_complex_arithmetic(table);
  table.add("fft_fftshift", shift_spectrum(*table.find("aten::roll"), 1));
  table.add("fft_ifftshift", shift_spectrum(*table.find("aten::roll"), -1));
  const auto add_by_parts = [&](std::string_view operators, const Names& arguments) {
    for (const auto& name : split(operators, ' '))
      table.add(split(name, '.').front() + ".complex", by_parts(*table.find("aten::" + name), arguments));
  };
  add_by_parts(
      "alias cat chunk clone contiguous detach expand fft_fftshift fft_ifftshift flatten.using_ints flip index.Tensor "
      "constant_pad_nd index_select mean mT narrow neg permute repeat reshape resolve_conj roll select.int "
      "slice.Tensor split_with_sizes squeeze stack sum transpose.int unsqueeze view",
      {});
  add_by_parts("add.Tensor sub.Tensor", {"self", "other"});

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
