#include "ops/math/complex.hpp"

#include <algorithm>

#include <kiln/support/text.hpp>

namespace kiln::onnx {
namespace {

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

template <class Function>
Lowering on_complex(Function function) {
  return [=](const Call& call) { return function(Complex::of(call.operand(0))); };
}

template <class Function>
Lowering on_complex_pair(Function function) {
  return [=](const Call& call) { return function(Complex::of(call.operand(0)), Complex::of(call.operand(1))).value(); };
}

/// For an operator that is linear in each tensor of a list.
Complex multilinear(const Lowering& real, const Call& call, const Values& tensors) {
  const auto next = std::ranges::find_if(tensors, [](const Value& tensor) { return tensor.facts().is_complex; });
  if (next == tensors.end()) return {std::get<Value>(real(call.with("tensors", tensors))), 0};
  const auto with_part = [&](Value Complex::* part) {
    auto changed = tensors;
    changed[next - tensors.begin()] = Complex::of(*next).*part;
    return multilinear(real, call, changed);
  };
  const auto [of_real, of_imaginary] = std::pair(with_part(&Complex::real), with_part(&Complex::imaginary));
  return {of_real.real - of_imaginary.imaginary, of_real.imaginary + of_imaginary.real};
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
  table.add("einsum.complex", [einsum = *table.find("aten::einsum")](const Call& call) {
    return multilinear(einsum, call, call.list("tensors")).value();
  });
  table.add("tensordot.complex", [tensordot = *table.find("aten::tensordot")](const Call& call) {
    const auto product = [&](const Value& a, const Value& b) {
      return std::get<Value>(tensordot(call.with("self", a).with("other", b)));
    };
    return Complex::of(call.operand(0)).times(Complex::of(call.operand(1)), product).value();
  });
  table.add("copy.complex", [copy = *table.find("aten::copy")](const Call& call) {
    const auto source = Complex::of(call.operand(1));
    const auto onto_self = [&](const Value& part) {
      return std::get<Value>(copy(call.with("self", Complex::of(call.operand(0)).real).with(call.name_at(1), part)));
    };
    return call.operand(0).facts().is_complex ? source.map(onto_self).value() : onto_self(source.real);
  });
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
  add_by_parts("select_scatter slice_scatter", {"self", "src"});
  table.add("zeros_like.complex new_zeros.complex", [zeros = *table.find("aten::zeros_like")](const Call& call) {
    const auto made = std::get<Value>(zeros(call.with("self", Complex::of(call.operand(0)).real)));
    return call.has("dtype") ? made : Complex::of(made).value();
  });
}

}  // namespace kiln::onnx
