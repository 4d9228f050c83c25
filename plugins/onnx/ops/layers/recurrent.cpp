#include <algorithm>

#include "ops/families.hpp"

namespace kiln::onnx {
namespace {

enum class Cell : std::uint8_t { Lstm, Gru, Tanh, Relu };

/// The weights of one direction of one layer. The biases and the projection may be absent.
struct CellWeights {
  Value input;
  Value hidden;
  Value input_bias;
  Value hidden_bias;
  Value projection;
};

/// The state is the hidden value and, for an LSTM, the cell's.
Values next_state(Cell cell, const Value& x, const Values& state, const CellWeights& weights) {
  const auto from_input = linear(x, weights.input, weights.input_bias);
  const auto from_hidden = linear(state[0], weights.hidden, weights.hidden_bias);
  const auto gates = [](const Value& all, std::int64_t count) {
    return pieces(all, -1, Values(count, floor_divide(all.size(-1), count)));
  };
  const auto tanh = [](const Value& value) { return emit("Tanh", {value}); };
  if (cell == Cell::Gru) {
    const auto [in, hidden] = std::pair(gates(from_input, 3), gates(from_hidden, 3));
    const auto candidate = tanh(in[2] + sigmoid(in[0] + hidden[0]) * hidden[2]);
    return {candidate + sigmoid(in[1] + hidden[1]) * (state[0] - candidate)};
  }
  if (cell != Cell::Lstm) return {emit(cell == Cell::Tanh ? "Tanh" : "Relu", {from_input + from_hidden})};
  const auto gate = gates(from_input + from_hidden, 4);
  const auto memory = sigmoid(gate[1]) * state[1] + sigmoid(gate[0]) * tanh(gate[2]);
  const auto hidden = sigmoid(gate[3]) * tanh(memory);
  return {weights.projection.exists() ? linear(hidden, weights.projection, {}) : hidden, memory};
}

/// Runs one layer over `x`, time first. Gives the outputs, and then each part of the last state by direction.
Values run_fused(Cell cell, const Value& x, const Value& lengths, const Values& state,
                 const std::vector<CellWeights>& directions) {
  // ONNX has the gates in another order.
  const auto order = cell == Cell::Lstm ? Ints{0, 3, 1, 2} : cell == Cell::Gru ? Ints{1, 0, 2} : Ints{0};
  const auto width = directions.front().hidden.fixed_extent(1);
  const auto reordered = [&](Value CellWeights::* member) {
    Values all;
    for (const auto& weights : directions)
      all.push_back(flatten(take(unflatten(weights.*member, 0, {order.size(), width}), 0, ints(order)), 0, 1));
    return stack(all, 0);
  };
  const auto bias = directions.front().input_bias.exists()
                        ? concat({reordered(&CellWeights::input_bias), reordered(&CellWeights::hidden_bias)}, 1)
                        : Value();
  Attributes attributes{{"hidden_size", width}, {"direction", directions.size() == 2 ? "bidirectional" : "forward"}};
  if (cell == Cell::Gru) attributes.push_back({"linear_before_reset", 1});
  if (cell == Cell::Relu) attributes.push_back({"activations", std::vector<std::string>(directions.size(), "Relu")});
  const Values inputs{x, reordered(&CellWeights::input), reordered(&CellWeights::hidden), bias,
                      lengths.exists() ? cast(lengths, Type::Int32) : lengths};
  auto results = emit_several(state.size() + 1,
                              cell == Cell::Lstm  ? "LSTM"
                              : cell == Cell::Gru ? "GRU"
                                                  : "RNN",
                              joined(inputs, state), attributes);
  results.front() = flatten(transpose(results.front(), 1, 2), 2);
  return results;
}

/// The same as a loop, for what the runtime's kernels lack: projections and float64.
Values run_stepwise(Cell cell, const Value& x, const Value& lengths, const Values& state,
                    const std::vector<CellWeights>& directions) {
  std::vector<Values> parts(state.size() + 1);
  for (std::size_t side = 0; side < directions.size(); ++side) {
    Values initial;
    for (const auto& part : state) initial.push_back(take(part, 0, side));
    const auto results = Builder::current().loop(x.size(0), initial, [&](const Value& index, const Values& carried) {
      const auto time = side == 0 ? index : x.size(0) - 1 - index;
      auto next = next_state(cell, take(x, 0, time), carried, directions[side]);
      if (lengths.exists()) {
        for (std::size_t i = 0; i < next.size(); ++i)
          next[i] = where(unsqueeze(time < lengths, {1}), next[i], carried[i]);
      }
      return joined(next, {next.front()});
    });
    parts.front().push_back(side == 0 ? results.back() : flip(results.back(), 0));
    for (std::size_t i = 0; i < state.size(); ++i) parts[i + 1].push_back(results[i]);
  }
  Values results{concat(parts.front(), -1)};
  for (std::size_t i = 1; i < parts.size(); ++i) results.push_back(stack(parts[i], 0));
  return results;
}

Values run_layers(Cell cell, const Call& call, Value x, const Value& lengths) {
  const auto parameters = call.list("params");
  const auto layers = call.integer("num_layers");
  const std::int64_t sides = call.flag("bidirectional") ? 2 : 1;
  const auto stride = std::ssize(parameters) / (layers * sides);
  const bool has_projection = stride % 2 == 1;
  std::vector<Values> last_states(call.list("hx").size());
  for (const auto layer : counting(0, layers)) {
    std::vector<CellWeights> directions;
    for (const auto side : counting(0, sides)) {
      const auto* own = &parameters[(layer * sides + side) * stride];
      const bool has_biases = call.flag("has_biases");
      directions.push_back({own[0], own[1], has_biases ? own[2] : Value(), has_biases ? own[3] : Value(),
                            has_projection ? own[stride - 1] : Value()});
    }
    Values state;
    for (const auto& part : call.list("hx")) state.push_back(narrow(part, 0, layer * sides, sides));
    if (layer > 0 && call.flag("train")) x = dropout(x, call.constant<double>("dropout"));
    const auto results =
        (has_projection || x.type() == Type::Double ? run_stepwise : run_fused)(cell, x, lengths, state, directions);
    x = results.front();
    for (std::size_t i = 0; i < state.size(); ++i) last_states[i].push_back(results[i + 1]);
  }
  Values results{x};
  for (const auto& parts : last_states) results.push_back(concat(parts, 0));
  return results;
}

// A packed sequence holds the steps that exist, time first, and how many there are at each time.

Value steps_that_exist(const Value& batch_sizes) {
  return arange(take(batch_sizes, 0, 0)) < unsqueeze(batch_sizes, {1});
}

Value lengths_of(const Value& batch_sizes) {
  return reduce("Sum", cast(steps_that_exist(batch_sizes), Type::Int64), {0});
}

Value packed(const Value& padded, const Value& exists) {
  return take(flatten(padded, 0, 1), 0, true_positions(flatten(exists)));
}

Value unpacked(const Value& data, const Value& batch_sizes, const Value& fill) {
  const auto exists = steps_that_exist(batch_sizes);
  const auto rows = reshape(cumsum(cast(flatten(exists), Type::Int64), 0) - 1, exists.sizes());
  return where(unsqueeze(exists, counting(2, data.rank() + 1)), take(data, 0, rows), cast(fill, data.type()));
}

Argument lower_recurrent(Cell cell, const Call& call) {
  const auto time_first = [&](const Value& x) { return call.flag("batch_first") ? transpose(x, 0, 1) : x; };
  const auto sizes = call.tensor_or("batch_sizes");
  auto results = sizes.exists() ? run_layers(cell, call, unpacked(call.tensor("data"), sizes, 0), lengths_of(sizes))
                                : run_layers(cell, call, time_first(call.tensor("input")), {});
  results.front() = sizes.exists() ? packed(results.front(), steps_that_exist(sizes)) : time_first(results.front());
  return results;
}

Argument lower_cell(Cell cell, const Call& call) {
  const auto state =
      next_state(cell, call.tensor("input"), call.list("hx"),
                 {call.tensor("w_ih"), call.tensor("w_hh"), call.tensor_or("b_ih"), call.tensor_or("b_hh")});
  return cell == Cell::Lstm ? Argument(state) : state.front();
}

Argument lower_pack(const Call& call) {
  const auto x = call.flag("batch_first") ? transpose(call.tensor("input"), 0, 1) : call.tensor("input");
  const auto lengths = call.tensor("lengths");
  const auto is_sorted = !any(slice(lengths, 0, 1, {}) > slice(lengths, 0, 0, -1), {0});
  Builder::current().assume(is_sorted, "the lengths of a packed sequence must not increase");
  Builder::current().assume(all_of(lengths > 0), "the lengths of a packed sequence must be greater than 0");
  const auto exists = unsqueeze(arange(take(lengths, 0, 0)), {1}) < lengths;
  return Values{packed(x, exists), reduce("Sum", cast(exists, Type::Int64), {1})};
}

Argument lower_unpack(const Call& call) {
  const auto sizes = call.tensor("batch_sizes");
  auto x = unpacked(call.tensor("data"), sizes, call.tensor("padding_value"));
  Values amounts(2 * x.rank(), 0);
  amounts.back() = maximum(call.tensor("total_length") - x.size(0), 0);
  x = pad_with(x, amounts, call.tensor("padding_value"));
  return Values{call.flag("batch_first") ? transpose(x, 0, 1) : x, lengths_of(sizes)};
}

}  // namespace

void add_recurrent(Table& table) {
  for (const auto& [name, cell] : {std::pair<std::string, Cell>("lstm", Cell::Lstm),
                                   {"gru", Cell::Gru},
                                   {"rnn_tanh", Cell::Tanh},
                                   {"rnn_relu", Cell::Relu}}) {
    table.add(name + ".input " + name + ".data", std::bind_front(lower_recurrent, cell));
    table.add(name + "_cell", std::bind_front(lower_cell, cell));
  }
  table.add("_pack_padded_sequence", lower_pack);
  table.add("_pad_packed_sequence", lower_unpack);
}

}  // namespace kiln::onnx
