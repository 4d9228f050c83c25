// Products of matrices and vectors, and distances between them.
#include <algorithm>
#include <map>
#include <numeric>

#include <kiln/support/text.hpp>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

/// `beta * self + alpha * term`, where a beta of zero also drops NaNs.
Value accumulate_onto_self(const Call& call, const Value& term) {
  const auto scaled = term * cast(call.tensor("alpha"), term.type());
  if (call.tensor("beta").is_constant(0)) return scaled;
  return scaled + call.tensor("self") * cast(call.tensor("beta"), term.type());
}

Value outer(const Value& a, const Value& b) { return unsqueeze(a, {1}) * b; }

/// Quantizers look for a weight in a MatMul, and runtimes fuse that with its bias. The 16-bit types would round twice.
bool suits_gemm(const Value& input) {
  return input.is_floating() && input.type() != Type::Float && input.extent(1) != 0;
}

Argument lower_addmm(const Call& call) {
  const bool is_plain = call.tensor("alpha").is_constant(1) && call.tensor("beta").is_constant(1);
  const auto [a, b] = std::pair(call.operand(1), call.operand(2));
  if (is_plain && suits_gemm(a)) return emit("Gemm", {a, b, call.tensor("self")});
  return accumulate_onto_self(call, matmul(a, b));
}

/// Sums over pairs of axes, as `torch.tensordot`.
Value contract(const Value& a, const Value& b, const Ints& a_axes, const Ints& b_axes) {
  const auto count = std::ssize(a_axes);
  auto left = move_axes(a, a_axes, counting(-count, 0));
  auto right = move_axes(b, b_axes, counting(0, count));
  const auto [rows, columns] = std::pair(left.sizes(0, a.rank() - count), right.sizes(count));
  // An axis of size 1 on one side stands for all of the other's.
  Values shared;
  for (const auto axis : counting(0, count))
    shared.push_back(broadcast_size(left.size(axis - count), right.size(axis)));
  left = reshape(expand(left, joined(rows, shared)), {product(rows), product(shared)});
  right = reshape(expand(right, joined(shared, columns)), {product(shared), product(columns)});
  return reshape(matmul(left, right), joined(rows, columns));
}

/// An einsum equation with every dimension named by a letter of its own, and the output spelled out.
struct Equation {
  Equation(std::string text, const Values& operands) {
    std::erase(text, ' ');
    const auto arrow = text.find("->");
    inputs = split(text.substr(0, arrow), ',');
    inputs.resize(operands.size());
    std::string spare;
    for (char letter = 'a'; letter <= 'z'; ++letter)
      spare += text.find(letter) == std::string::npos ? std::string(1, letter) : "";

    std::size_t widest = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto dots = inputs[i].find("...");
      if (dots == std::string::npos) continue;
      const auto width = operands[i].rank() - (inputs[i].size() - 3);
      inputs[i].replace(dots, 3, spare.substr(spare.size() - width));
      widest = std::max(widest, width);
    }
    output = arrow == std::string::npos ? "..." + named_once(text) : text.substr(arrow + 2);
    if (const auto dots = output.find("..."); dots != std::string::npos)
      output.replace(dots, 3, spare.substr(spare.size() - widest));
  }

  static std::string named_once(std::string text) {
    std::ranges::sort(text);
    std::string letters;
    for (const char letter : text)
      letters += std::isalpha(letter) != 0 && std::ranges::count(text, letter) == 1 ? std::string(1, letter) : "";
    return letters;
  }

  Names inputs;
  std::string output;
};

/// Sums over each letter that occurs nowhere else. ONNX Runtime's Einsum fails on some of those.
void sum_lone_letters(Equation& equation, Values& operands) {
  const auto all = join(equation.inputs, "") + equation.output;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto is_lone = [&](char letter) { return std::ranges::count(all, letter) == 1; };
    auto axes = counting(0, operands[i].rank());
    std::erase_if(axes, [&](std::int64_t axis) { return !is_lone(equation.inputs[i].at(axis)); });
    operands[i] = reduce("Sum", operands[i], axes);
    std::erase_if(equation.inputs[i], is_lone);
  }
}

Argument lower_einsum(const Call& call) {
  auto operands = promoted(call.list("tensors"));
  Equation equation(call.constant<std::string>("equation"), operands);
  sum_lone_letters(equation, operands);
  // A letter's size is that of any operand that does not broadcast along it.
  std::map<char, Value> sizes;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    for (const auto axis : counting(0, operands[i].rank())) {
      auto& size = sizes[equation.inputs[i].at(axis)];
      size = broadcast_size(size.exists() ? size : 1, operands[i].size(axis));
    }
  }
  const auto spelled = [&](std::string letters) {
    for (char& letter : letters) letter = static_cast<char>('a' + std::distance(sizes.begin(), sizes.find(letter)));
    return letters;
  };
  const auto sizes_of = [&](const std::string& letters) {
    Values found;
    for (const char letter : letters) found.push_back(sizes.at(letter));
    return found;
  };
  Names terms;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    terms.push_back(spelled(equation.inputs[i]));
    if (std::ranges::count(operands[i].shape(), Dim{1}) > 0)
      operands[i] = expand(operands[i], sizes_of(equation.inputs[i]));
  }
  if (sizes.empty()) return product(operands);
  const auto result = emit("Einsum", operands, {{"equation", join(terms, ",") + "->" + spelled(equation.output)}});
  return with_shape(result, shape_from(sizes_of(equation.output)));
}

Argument lower_bilinear(const Call& call) {
  const auto mixed = contract(call.tensor("input1"), call.tensor("weight"), {-1}, {1});
  return reduce("Sum", mixed * unsqueeze(call.tensor("input2"), {-2}), {-1}) + call.tensor_or("bias", 0);
}

/// What `bilinear` decomposes into.
Argument lower_trilinear(const Call& call) {
  const auto factor = [&](const std::string& number) {
    return unsqueeze(call.tensor("i" + number), call.constant<Ints>("expand" + number));
  };
  return reduce("Sum", factor("1") * factor("2") * factor("3"), call.constant<Ints>("sumdim"));
}

Argument lower_kron(const Call& call) {
  const auto rank = std::max(call.operand(0).rank(), call.operand(1).rank());
  const auto [a, b] = std::pair(with_rank(call.operand(0), rank), with_rank(call.operand(1), rank));
  Ints even;
  Ints odd;
  Values sizes;
  for (const auto axis : counting(0, rank)) {
    even.push_back(2 * axis);
    odd.push_back(2 * axis + 1);
    sizes.push_back(a.size(axis) * b.size(axis));
  }
  return reshape(unsqueeze(a, odd) * unsqueeze(b, even), sizes);
}

Argument lower_cross(const Call& call) {
  const auto [a, b] = std::pair(call.operand(0), call.operand(1));
  const auto axis = call.has("dim") ? call.integer("dim") : std::ranges::find(a.shape(), Dim{3}) - a.shape().begin();
  const auto [next, last] = std::pair(ints({1, 2, 0}), ints({2, 0, 1}));
  return take(a, axis, next) * take(b, axis, last) - take(a, axis, last) * take(b, axis, next);
}

Value identity_like(const Value& x) { return expand(cast(positions(x, -1) == positions(x, -2), x.type()), x.sizes()); }

/// Gauss-Jordan elimination with partial pivoting, in float64.
Value inverse(const Value& x, bool rejects_singular = true) {
  if (x.numel().is_constant(0)) return x;
  const auto start = cast(concat({x, identity_like(x)}, -1), Type::Double);
  const auto eliminate = [=](const Value& column, const Values& carried) {
    const auto& rows = carried.front();
    const auto row = positions(rows, -2);
    const auto pivot = extreme_index(true, where(row < column, -1, abs(narrow(rows, -1, column, 1))), -2, true);
    const auto swapped =
        gather(rows, -2, expand(where(row == column, pivot, where(row == pivot, column, row)), rows.sizes()));
    const auto factors = narrow(swapped, -1, column, 1);
    auto lead = narrow(factors, -2, column, 1);
    if (rejects_singular) lead = checked(lead, lead != 0, "a matrix is singular");
    const auto unit = narrow(swapped, -2, column, 1) / lead;
    return Values{where(row == column, unit, swapped - factors * unit)};
  };
  const auto reduced = Builder::current().loop(x.size(-1), {start}, eliminate).front();
  return cast(narrow(reduced, -1, x.size(-1), x.size(-1)), x.type());
}

Argument lower_solve(const Call& call) {
  const auto [a, b] = std::pair(call.operand(0), call.operand(1));
  const auto inverted = inverse(a, call.constant_or("check_errors", true));
  if (!call.flag("left")) return matmul(b, inverted);
  const bool is_vector = b.rank() == 1 || b.shape() == Shape(a.shape().begin(), a.shape().end() - 1);
  return is_vector ? squeeze(matmul(inverted, unsqueeze(b, {-1})), {-1}) : matmul(inverted, b);
}

Argument lower_matrix_power(const Call& call) {
  auto square = call.integer("n") < 0 ? inverse(call.operand(0)) : call.operand(0);
  auto result = identity_like(square);
  for (auto n = std::abs(call.integer("n")); n > 0; n /= 2) {
    if (n % 2 == 1) result = matmul(result, square);
    square = matmul(square, square);
  }
  return result;
}

Value distances(const Value& a, const Value& b, double order) {
  return vector_norm(unsqueeze(a, {-2}) - unsqueeze(b, {-3}), order, {-1}, false);
}

Argument lower_pdist(const Call& call) {
  const auto all = distances(call.tensor("self"), call.tensor("self"), call.constant<double>("p"));
  return take(flatten(all), 0, true_positions(flatten(positions(all, 0) < positions(all, 1))));
}

Argument lower_cosine_similarity(const Call& call) {
  const auto sizes = broadcast_sizes({call.operand(0), call.operand(1)});
  const auto unit = [&](const Value& operand) {
    const auto x = with_rank(expand(floating(operand), sizes), std::max<std::int64_t>(std::ssize(sizes), 1));
    return x / maximum(vector_norm(x, 2, {call.integer("dim")}, true), call.tensor("eps"));
  };
  return reduce("Sum", unit(call.operand(0)) * unit(call.operand(1)), {call.integer("dim")});
}

}  // namespace

Value matmul(const Value& a, const Value& b) {
  // ONNX Runtime does not broadcast an empty matrix, or take an empty vector.
  if (a.rank() == 1 && b.rank() > 1) return squeeze(matmul(unsqueeze(a, {0}), b), {-2});
  if (b.rank() == 1) return reduce("Sum", a * b, {-1});
  if (a.numel().is_constant(0) || b.numel().is_constant(0))
    return reduce("Sum", unsqueeze(a, {-1}) * unsqueeze(b, {-3}), {-2});
  if (a.type() == Type::Float || a.rank() == b.rank()) return emit("MatMul", {a, b});
  // It computes other types through casts, and its optimiser crashes on Transpose, Cast and MatMul of unequal ranks.
  if (b.rank() == 2) return unflatten(matmul(flatten(a, 0, -2), b), 0, a.sizes(0, -1));
  const auto rank = std::max(a.rank(), b.rank());
  return matmul(with_rank(a, rank), with_rank(b, rank));
}

Value linear(const Value& input, const Value& weight, const Value& bias) {
  if (input.rank() == 2 && weight.rank() == 2 && bias.exists() && suits_gemm(input))
    return emit("Gemm", {input, weight, bias}, {{"transB", 1}});
  const auto result = matmul(input, weight.rank() == 2 ? transpose(weight) : weight);
  return bias.exists() ? result + bias : result;
}

void add_products(Table& table) {
  table.add("matmul linalg_matmul mm bmm mv dot vdot",
            [](const Call& call) { return matmul(call.operand(0), call.operand(1)); });
  table.add("linear", [](const Call& call) {
    return linear(call.tensor("input"), call.tensor("weight"), call.tensor_or("bias"));
  });
  table.add("addmm", lower_addmm);
  table.add("addmv baddbmm",
            [](const Call& call) { return accumulate_onto_self(call, matmul(call.operand(1), call.operand(2))); });
  table.add("addbmm", [](const Call& call) {
    return accumulate_onto_self(call, reduce("Sum", matmul(call.operand(1), call.operand(2)), {0}));
  });
  table.add("addr",
            [](const Call& call) { return accumulate_onto_self(call, outer(call.operand(1), call.operand(2))); });
  table.add("outer ger", [](const Call& call) { return outer(call.operand(0), call.operand(1)); });
  table.add("inner", [](const Call& call) {
    const auto [a, b] = std::pair(call.operand(0), call.operand(1));
    return a.rank() == 0 || b.rank() == 0 ? a * b : contract(a, b, {-1}, {-1});
  });
  table.add("tensordot", [](const Call& call) {
    return contract(call.operand(0), call.operand(1), call.constant<Ints>("dims_self"),
                    call.constant<Ints>("dims_other"));
  });
  table.add("linalg_vecdot",
            [](const Call& call) { return reduce("Sum", call.operand(0) * call.operand(1), {call.integer("dim")}); });
  table.add("linalg_multi_dot chain_matmul", [](const Call& call) {
    const auto factors = call.list(call.name_at(0));
    return std::accumulate(factors.begin() + 1, factors.end(), factors.front(), matmul);
  });
  table.add("einsum", lower_einsum);
  table.add("bilinear", lower_bilinear);
  table.add("_trilinear", lower_trilinear);
  table.add("kron", lower_kron);
  table.add("cross linalg_cross", lower_cross);
  table.add("matrix_power linalg_matrix_power", lower_matrix_power);
  table.add("inverse linalg_inv linalg_inv_ex",
            [](const Call& call) { return inverse(call.operand(0), call.constant_or("check_errors", true)); });
  table.add("linalg_solve _linalg_solve_ex", lower_solve);
  table.add("det linalg_det _linalg_det", [](const Call& call) { return emit("Det", {call.operand(0)}); });

  table.add("cdist _cdist_forward",
            [](const Call& call) { return distances(call.operand(0), call.operand(1), call.constant<double>("p")); });
  table.add("pdist _pdist_forward", lower_pdist);
  table.add("pairwise_distance", [](const Call& call) {
    return vector_norm(call.operand(0) - call.operand(1) + call.tensor("eps"), call.constant<double>("p"), {-1},
                       call.flag("keepdim"));
  });
  table.add("dist", [](const Call& call) {
    return vector_norm(flatten(call.operand(0) - call.operand(1)), call.constant<double>("p"), {0}, false);
  });
  table.add("cosine_similarity", lower_cosine_similarity);
}

}  // namespace kiln::onnx
