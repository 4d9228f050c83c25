// Turns scores, mask, softmax and product into one Attention, which then takes in the nodes around it step by step.
//
// A soft cap stays unfused, since ONNX applies it after the mask, where it would lift the hidden scores.
#include <algorithm>
#include <cmath>

#include "rewrites/standard_operator.hpp"

namespace kiln::onnx {
namespace {

enum AttentionInput : std::uint8_t { Query, Keys, Contents, Mask, PastKeys, PastContents };

/// `results` are values of the types and shapes that it gives.
Values attention_node(const Values& inputs, const Attributes& settings, const Values& results) {
  Operation operation{.name = "Attention", .inputs = inputs, .attributes = settings, .output_count = results.size()};
  while (!operation.inputs.back().exists()) operation.inputs.pop_back();
  for (const auto& result : results) operation.results.push_back({.type = Type::Float, .shape = result.shape()});
  return Builder::current().add(operation);
}

Values all_inputs(const Node& attention) {
  auto inputs = attention.inputs;
  inputs.resize(PastContents + 1);
  return inputs;
}

/// Matches an Attention with these inputs, and any mask and cache.
Pattern attention_of(const Pattern& query, const Pattern& keys, const Pattern& contents) {
  const auto mask = one_of({any_value("mask"), Pattern()});
  return one_of({op("Attention", {query, keys, contents}), op("Attention", {query, keys, contents, any_value("mask")}),
                 op("Attention", {query, keys, contents, mask, any_value("past keys"), any_value("past contents")})});
}

/// The later steps leave alone the operator as a model or a plugin has it, with settings that they do not know.
bool is_own(const Node& attention) { return attention.attributes.size() == 1 && attention.attribute<double>("scale"); }

class FuseAttention final : public PatternRewrite {
  Pattern pattern() const override {
    const auto keys = op("Transpose", {any_value("keys")}, {{"perm", Ints{0, 1, 3, 2}}});
    const auto product = op("MatMul", {any_value("query"), keys});
    const auto scores =
        one_of({product * any_constant("factor"), product / any_constant("divisor"), product}).named("scores");
    const auto weights = op("Softmax", {one_of({scores + any_value("mask"), scores})}, {{"axis", 3}});
    return op("MatMul", {weights, any_value("contents")});
  }

  static double scale_of(const Match& match) {
    if (match.has("divisor")) return 1 / match["divisor"].as_double().value_or(-1);
    return match.has("factor") ? match["factor"].as_double().value_or(-1) : 1;
  }

  /// The products would broadcast the batch and the heads, and the operator does not.
  bool accepts(const Match& match) const override {
    const auto query = match["query"];
    const auto fits = [&](const Value& x) {
      return is_float(x, 4) && are_alike(x.shape()[0], query.shape()[0]) && x.extent(1) == query.extent(1) &&
             x.extent(1) && x.extent(3);
    };
    if (!is_float(query, 4) || !fits(query) || !fits(match["keys"]) || !fits(match["contents"])) return false;
    const auto scale = scale_of(match);
    return scale > 0 && std::isfinite(scale) && (!match.has("mask") || is_mask_for(match["mask"], match["scores"]));
  }

  static bool is_mask_for(const Value& mask, const Value& scores) {
    if (mask.type() != Type::Float || !mask.facts().shape || mask.rank() > 4) return false;
    return std::ranges::all_of(counting(-mask.rank(), 0),
                               [&](auto axis) { return scores.extent(axis) != 1 || mask.extent(axis) == 1; });
  }

  Values replacement(const Match& match) const override {
    const auto mask = match.has("mask") ? with_rank(match["mask"], 4) : Value();
    return attention_node({match["query"], match["keys"], match["contents"], mask}, {{"scale", scale_of(match)}},
                          match.root().outputs);
  }
};

/// Where each head of keys is repeated for a group of queries, the operator takes it once.
class ShareHeads final : public PatternRewrite {
  Pattern pattern() const override {
    const auto repeated = [](const std::string& name) {
      const auto grouped = op("Unsqueeze", {any_value(name), any_constant(name + " axis")});
      return op("Reshape", {op("Expand", {grouped, any_value(name + " copies")}).named("copied " + name),
                            any_value(name + " shape")})
          .named("all " + name);
    };
    return attention_of(any_value("query"), repeated("keys"), repeated("contents"));
  }

  bool accepts(const Match& match) const override {
    const auto is_repeat = [&](const std::string& name) {
      const auto [few, copied, all] = std::tuple(match[name], match["copied " + name], match["all " + name]);
      const auto is_kept = [&](int axis, int in_copy) {
        return are_alike(few.shape()[axis], all.shape()[axis]) && are_alike(few.shape()[axis], copied.shape()[in_copy]);
      };
      return is_float(few, 4) && is_float(copied, 5) && ints_in(match[name + " axis"]) == Ints{2} && few.extent(1) &&
             few.extent(1) == copied.extent(1) && is_kept(0, 0) && is_kept(2, 3) && is_kept(3, 4);
    };
    return is_own(match.root()) && !match.has("past keys") && is_repeat("keys") && is_repeat("contents") &&
           match["keys"].extent(1) == match["contents"].extent(1);
  }

  Values replacement(const Match& match) const override {
    auto inputs = all_inputs(match.root());
    inputs[Keys] = match["keys"];
    inputs[Contents] = match["contents"];
    return attention_node(inputs, match.root().attributes, match.root().outputs);
  }
};

/// The operator appends to the cache by itself.
class AppendToCache final : public PatternRewrite {
  Pattern pattern() const override {
    const auto appended = [](const std::string& name) {
      return op("Concat", {any_value("old " + name), any_value(name)}, {{"axis", 2}}).named("all " + name);
    };
    return attention_of(any_value("query"), appended("keys"), appended("contents"));
  }

  Names also_replaces() const override { return {"all keys", "all contents"}; }

  bool accepts(const Match& match) const override {
    return is_own(match.root()) && !match.has("past keys") && !match["all keys"].is(match["all contents"]) &&
           are_alike(match["old keys"].shape()[2], match["old contents"].shape()[2]);
  }

  Values replacement(const Match& match) const override {
    const Values inputs{match["query"],    match["keys"],        match["contents"], all_inputs(match.root())[Mask],
                        match["old keys"], match["old contents"]};
    return attention_node(inputs, match.root().attributes,
                          {match.root().outputs.front(), match["all keys"], match["all contents"]});
  }
};

/// ONNX Runtime broadcasts a mask only over the batch and the heads.
class WidenMask final : public Rewrite {
 public:
  std::size_t apply(Graph& graph) const override {
    for (const Node* node : graph.nodes()) {
      const auto inputs = all_inputs(*node);
      if (!node->is("Attention") || !is_own(*node) || !inputs[Mask].exists()) continue;
      const auto& mask = inputs[Mask];
      if (are_alike(mask.shape()[2], inputs[Query].shape()[2]) && !inputs[PastKeys].exists() &&
          are_alike(mask.shape()[3], inputs[Keys].shape()[2]))
        continue;
      const auto wide = graph.build_before(*node, [&] {
        const auto keys =
            inputs[PastKeys].exists() ? inputs[PastKeys].size(2) + inputs[Keys].size(2) : inputs[Keys].size(2);
        return Values{emit("Expand", {mask, vector_of({inputs[Query].size(2), keys})})};
      });
      graph.update(*node, [&](Node& changed) { changed.inputs[Mask] = wide.front(); });
    }
    return 0;
  }
};

/// The operator splits the heads by itself.
class AttendToJoinedHeads final : public PatternRewrite {
  Pattern pattern() const override {
    return attention_of(heads_first(any_value("query")), heads_first(any_value("keys")).shared(),
                        heads_first(any_value("contents")).shared());
  }

  bool accepts(const Match& match) const override { return is_own(match.root()); }

  Values replacement(const Match& match) const override {
    const auto heads = match["query"].fixed_extent(2);
    auto settings = match.root().attributes;
    settings.insert(settings.end(), {{"q_num_heads", heads}, {"kv_num_heads", match["keys"].fixed_extent(2)}});
    auto inputs = all_inputs(match.root());
    for (const auto& [place, name] : {std::pair(Query, "query"), {Keys, "keys"}, {Contents, "contents"}})
      inputs[place] = with_joined_heads(match[name], match.graph());
    auto results = match.root().outputs;
    const auto& split = results.front().shape();
    results.front() = Value({.shape = Shape{split[0], split[2], {heads * match["contents"].fixed_extent(3)}}});
    results = attention_node(inputs, settings, results);
    results.front() = with_split_heads(results.front(), heads);
    return results;
  }
};

/// Its result is then split only to be joined again, perhaps with zeros for the queries that see nothing.
class KeepHeadsJoined final : public PatternRewrite {
  Pattern pattern() const override {
    const auto split = heads_first(op("Reshape", {any_value("joined"), any_value("split shape")}).named("split"));
    return op("Reshape",
              {heads_first(one_of({op("Where", {any_value("is blind"), 0, split}), split})), any_value("shape")});
  }

  bool accepts(const Match& match) const override {
    const auto [joined, result] = std::pair(match["joined"], match.root().outputs.front());
    const Node* source = match.graph().producer(joined);
    if (!source || !source->is("Attention") || !is_float(joined, 3) || !result.facts().shape) return false;
    const bool is_for_all_heads =
        !match.has("is blind") ||
        (match["is blind"].rank() == 4 && match["is blind"].extent(1) == 1 && match["is blind"].extent(3) == 1);
    return is_for_all_heads && std::ranges::equal(joined.shape(), result.shape(), are_alike);
  }

  Values replacement(const Match& match) const override {
    const auto joined = match["joined"];
    return {match.has("is blind") ? with_shape(where(squeeze(match["is blind"], {1}), 0, joined), joined.shape())
                                  : joined};
  }
};

class StandardAttention final : public StandardOperator {
  /// It joins the heads of what a rotary embedding has turned.
  int order() const override { return StandardOperator::order() + 1; }

  std::size_t apply(Graph& graph) const override {
    return in_steps<FuseAttention, ShareHeads, AppendToCache, WidenMask, AttendToJoinedHeads, KeepHeadsJoined>(graph);
  }
};

}  // namespace

KILN_ONNX_REWRITE(StandardAttention, "standard-attention")

}  // namespace kiln::onnx
