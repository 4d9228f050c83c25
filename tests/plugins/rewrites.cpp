// Rewrites that are sound, rewrites that are wrong on purpose, and a stage that edits the ONNX graph.
#include <algorithm>
#include <cmath>

#include <kiln/kiln.hpp>
#include <kiln/onnx.hpp>
#include <kiln/onnx/exported.hpp>
#include <kiln/onnx/tensors.hpp>

namespace kiln::onnx {
namespace {

Pattern negated(const Pattern& x) { return op("Neg", {x}); }

Values contributed(const char* name, Values inputs, Attributes attributes, std::vector<Value::Facts> results) {
  const auto count = results.size();
  return Builder::current().add(
      {name, std::move(inputs), std::move(attributes), count, "com.microsoft", std::move(results)});
}

Value::Facts like(const Value& x) { return {.type = x.type(), .shape = x.shape()}; }

struct DoubleNegation final : PatternRewrite {
  Pattern pattern() const override { return negated(negated(any_value("x"))); }
  Values replacement(const Match& match) const override { return {match["x"]}; }
};

struct Subtract final : PatternRewrite {
  Pattern pattern() const override { return any_value("a") + negated(any_value("b")); }
  Values replacement(const Match& match) const override { return {match["a"] - match["b"]}; }
};

struct AbsOfNegation final : PatternRewrite {
  Pattern pattern() const override { return op("Abs", {negated(any_value("x")).shared()}); }
  Values replacement(const Match& match) const override { return {abs(match["x"])}; }
};

struct NegateFirst final : PatternRewrite {
  int order() const override { return -1; }
  Pattern pattern() const override { return negated(op("Tanh", {any_value("x")})); }
  Values replacement(const Match& match) const override { return {emit("Tanh", {-match["x"]})}; }
};

struct Square final : PatternRewrite {
  Pattern pattern() const override { return op("Pow", {any_value("x"), 2}); }
  Values replacement(const Match& match) const override { return {match["x"] * match["x"]}; }
};

struct Twice final : PatternRewrite {
  Pattern pattern() const override { return any_value("x") + any_value("x"); }
  Values replacement(const Match& match) const override { return {match["x"] * 2}; }
};

struct FoldFactors final : PatternRewrite {
  Pattern pattern() const override { return any_value("x") * any_constant("a") * any_constant("b"); }
  bool accepts(const Match& match) const override { return match["b"].as_double().has_value(); }
  Values replacement(const Match& match) const override {
    const auto a = match["a"];
    auto factors = floats_in(a);
    for (auto& factor : factors) factor *= floats_in(match["b"]).front();
    Ints sizes;
    for (const auto& dim : a.shape()) sizes.push_back(dim.size.value());
    return {match["x"] * cast(constant_from(Type::Float, sizes, factors), a.type())};
  }
};

struct PlainRelu final : PatternRewrite {
  Pattern pattern() const override { return op("LeakyRelu", {any_value("x")}, {{"alpha", 0.0}}); }
  Values replacement(const Match& match) const override { return {emit("Relu", {match["x"]})}; }
};

struct Rejoin final : PatternRewrite {
  Pattern pattern() const override {
    const auto split = op("Split", {any_value("x"), any_value("lengths")}).named("first");
    return op("Concat", {split, split.output(1)});
  }
  bool accepts(const Match& match) const override {
    const auto& split = match.node("first");
    return split.outputs.size() == 2 &&
           split.attribute<std::int64_t>("axis") == match.root().attribute<std::int64_t>("axis");
  }
  Values replacement(const Match& match) const override { return {match["x"]}; }
};

struct Slices final : PatternRewrite {
  int order() const override { return 1; }
  Pattern pattern() const override { return op("Split", {any_value("x"), any_constant("lengths")}); }
  Values replacement(const Match& match) const override {
    const auto axis = match.root().attribute<std::int64_t>("axis").value();
    Values parts;
    for (std::int64_t start = 0; const auto length : ints_in(match["lengths"])) {
      const bool is_read = !match.graph().readers(match.root().outputs[parts.size()]).empty();
      parts.push_back(is_read ? narrow(match["x"], axis, start, length) : Value());
      start += length;
    }
    return parts;
  }
};

struct Swish final : PatternRewrite {
  Pattern pattern() const override { return any_value("x") * op("Sigmoid", {any_value("x")}); }
  Values replacement(const Match& match) const override {
    return contributed("QuickGelu", {match["x"]}, {{"alpha", 1.0}}, {like(match["x"])});
  }
};

struct AfterSwish final : PatternRewrite {
  int order() const override { return 1; }
  Pattern pattern() const override { return op("QuickGelu", {any_value("x")}, {{"alpha", 1.0}}, "com.microsoft"); }
  Values replacement(const Match& match) const override { return {match["x"] / (1 + exp(-match["x"]))}; }
};

struct SkipNorm final : PatternRewrite {
  Pattern pattern() const override {
    const auto sum = (any_value("x") + any_value("skip")).named("sum");
    return op("LayerNormalization", {sum, any_value("scale"), one_of({any_value("bias"), Pattern()})}, {{"axis", -1}});
  }
  Names also_replaces() const override { return {"sum"}; }
  Values replacement(const Match& match) const override {
    const auto x = match["x"];
    const Value::Facts statistic;
    const auto results = contributed(
        "SkipLayerNormalization", {x, match["skip"], match["scale"], match.has("bias") ? match["bias"] : Value()},
        {{"epsilon", match.root().attribute<double>("epsilon").value()}}, {like(x), statistic, statistic, like(x)});
    return {results[0], results[3]};
  }
};

/// It is exact for weights that are whole eighths from -1 to 7/8.
struct FourBits final : PatternRewrite {
  static constexpr std::int64_t block = 16;

  Pattern pattern() const override {
    return op("MatMul", {any_value("x"), op("Transpose", {any_constant("weight")}).shared()});
  }
  Values replacement(const Match& match) const override {
    const auto weight = match["weight"];
    const auto [rows, columns] = std::pair(weight.fixed_extent(0), weight.fixed_extent(1));
    const auto elements = floats_in(weight);
    const auto level = [&](std::size_t i) { return std::lround(elements[i] * 8) + 8; };
    std::vector<std::uint8_t> packed;
    for (std::size_t i = 0; i < elements.size(); i += 2) packed.push_back(level(i) | level(i + 1) << 4);
    const auto name = match.graph().name_of(weight);
    const Values inputs{match["x"],
                        constant_from(Type::UInt8, {rows, columns / block, block / 2}, packed, name + "_q4"),
                        floats(std::vector<float>(rows * columns / block, 0.125))};
    return contributed("MatMulNBits", inputs, {{"K", columns}, {"N", rows}, {"bits", 4}, {"block_size", block}},
                       {like(match.root().outputs.front())});
  }
};

struct Rotary final : PatternRewrite {
  std::int64_t least_opset() const override { return 23; }
  Pattern pattern() const override {
    const auto x = any_value("x");
    const auto half = [&](const char* start, const char* end) {
      return op("Slice", {x, any_constant(start), any_constant(end), any_constant("axes"), any_constant("steps")});
    };
    const auto doubled = [](const char* name) { return op("Concat", {any_value(name), any_value(name)}).shared(); };
    return x * doubled("cos") +
           op("Concat", {negated(half("middle", "end")), half("start", "middle")}) * doubled("sin");
  }
  Values replacement(const Match& match) const override {
    const auto x = match["x"];
    const auto table = [&](const char* name) {
      return expand(match[name], {x.size(0), x.size(2), x.size(3).as_int().value() / 2});
    };
    return {emit("RotaryEmbedding", {x, table("cos"), table("sin")})};
  }
};

struct Attention final : PatternRewrite {
  std::int64_t least_opset() const override { return 23; }
  Pattern pattern() const override {
    const auto keys = op("Transpose", {any_value("key")}, {{"perm", Ints{0, 1, 3, 2}}});
    const auto scores = op("MatMul", {any_value("query"), keys}) * any_constant("scale");
    return op("MatMul", {op("Softmax", {scores}, {{"axis", 3}}), any_value("value")});
  }
  Values replacement(const Match& match) const override {
    return {emit("Attention", {match["query"], match["key"], match["value"]},
                 {{"scale", match["scale"].as_double().value()}})};
  }
};

struct SelfQuotient final : PatternRewrite {
  Pattern pattern() const override { return any_value("x") / any_value("x"); }
  Values replacement(const Match& match) const override { return {scalar(match["x"].type(), 1.0)}; }
};

struct PreciseHead final : Rewrite {
  std::size_t apply(Graph& graph) const override {
    std::size_t count = 0;
    for (const Node* node : graph.nodes()) {
      if (!node->is("MatMul") || node->origin.layer != "head") continue;
      const auto result = node->outputs.front();
      const auto precise = graph.build_before(*node, [&] {
        const auto product = emit("MatMul", {cast(node->inputs[0], Type::Double), cast(node->inputs[1], Type::Double)});
        return Values{cast(product, result.type())};
      });
      graph.replace(result, precise.front());
      ++count;
    }
    return count;
  }
};

struct NegateOutputsTwice final : Rewrite {
  int order() const override { return 1; }
  std::size_t apply(Graph& graph) const override {
    for (const auto& output : graph.main().outputs) {
      const Node& port = *graph.producer(output);
      graph.replace(output, graph.build_before(port, [&] { return Values{-(-port.inputs.front())}; }).front());
    }
    return graph.main().outputs.size();
  }
};

template <Values (*Replace)(const Value& x, const Match& match)>
struct OfTanh final : PatternRewrite {
  Pattern pattern() const override { return op("Tanh", {any_value("x")}); }
  Values replacement(const Match& match) const override { return Replace(match["x"], match); }
};

Values guarded(const Value& x, const Match& /*match*/) {
  Builder::current().assume(all_of(x < 1000), "an operand is too large");
  return {2 / (1 + exp(-2 * x)) - 1};
}
Values wrong_value(const Value& x, const Match& /*match*/) { return {emit("Softsign", {x})}; }
Values wrong_type(const Value& x, const Match& /*match*/) { return {cast(x, Type::Double)}; }
Values wrong_shape(const Value& x, const Match& /*match*/) { return {reduce("Sum", x, {0}, true)}; }
Values wrong_count(const Value& x, const Match& /*match*/) { return {x, x}; }
Values wrong_name(const Value& /*x*/, const Match& match) { return {match["y"]}; }
Values wrong_bytes(const Value& x, const Match& /*match*/) { return {x * constant_from(Type::Float, {2}, Ints{1, 1})}; }
Values wrong_kernel(const Value& x, const Match& /*match*/) { return contributed("Nothing", {x}, {}, {like(x)}); }
Values fails_to_run(const Value& x, const Match& /*match*/) { return {checked(x, x != x, "it must fail")}; }
Values throws(const Value& /*x*/, const Match& /*match*/) { throw std::runtime_error("not today"); }
Values decides(const Value& x, const Match& /*match*/) { return {decide(x.size(0) > 1) ? x : -x}; }
Values reads_itself(const Value& /*x*/, const Match& match) { return {-match.root().outputs.front()}; }
Values endless(const Value& x, const Match& /*match*/) { return {emit("Tanh", {x / 2}) + emit("Tanh", {x / 3})}; }

/// Reports on each Tanh, and multiplies its result by a factor.
class ScaleTanh final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Edit the ONNX graph.").needs("onnx");
    stage.option("factor", factor_, "What to multiply by.");
  }

  void run(Context& context) override {
    const auto exported = *context.find(exported_model);
    const auto& graph = exported->graph();
    for (const Node* node : graph.nodes()) {
      if (!node->is("Tanh")) continue;
      const Node& before = *graph.producer(node->inputs.front());
      context.metric("place", {node->origin.layer + " " + node->origin.source()});
      context.metric("between", {before.op + " " + graph.readers(node->outputs.front()).at(0)->op});
    }
    for (const auto& weight : graph.weights()) {
      const Literal::List second{{double{floats_in(weight).at(1)}}, {tensor_of(weight).flatten()[1].item<double>()}};
      context.metric(graph.name_of(weight), {second});
    }
    context.put(exported_model, exported->edited("scale-tanh", [&](Graph& copy) { scale(copy); }));
  }

 private:
  void scale(Graph& graph) const {
    for (const Node* node : graph.nodes()) {
      if (!node->is("Tanh")) continue;
      const auto result = node->outputs.front();
      const auto scaled = [&] { return Values{emit("Mul", {result, scalar(Type::Float, factor_)})}; };
      graph.replace(result, graph.build_after(*node, scaled).front());
    }
  }

  double factor_ = 1;
};

class ForgeOnnx final : public Stage {
 public:
  void declare(Declaration& stage) override { stage.summary("Fill the slot with a model of its own.").needs("onnx"); }
  void run(Context& context) override {
    context.put<std::shared_ptr<const Exported>>(exported_model, std::make_shared<Forged>());
  }

 private:
  struct Forged final : Exported {
    std::int64_t opset() const override { return 0; }
    Names input_names() const override { return {}; }
    Names output_names() const override { return {}; }
    std::map<std::string, std::int64_t> operators() const override { return {}; }
    void write(const std::filesystem::path& /*path*/, const Metadata& /*metadata*/) const override {}
    const Graph& graph() const override { throw Error("it has none"); }
    std::shared_ptr<const Exported> edited(const std::string& /*name*/,
                                           const std::function<void(Graph&)>& /*edit*/) const override {
      return nullptr;
    }
  };
};

}  // namespace

KILN_ONNX_REWRITE(DoubleNegation, "double-negation")
KILN_ONNX_REWRITE(Subtract, "subtract")
KILN_ONNX_REWRITE(AbsOfNegation, "abs-of-negation")
KILN_ONNX_REWRITE(NegateFirst, "negate-first")
KILN_ONNX_REWRITE(Square, "square")
KILN_ONNX_REWRITE(Twice, "twice")
KILN_ONNX_REWRITE(FoldFactors, "fold-factors")
KILN_ONNX_REWRITE(PlainRelu, "plain-relu")
KILN_ONNX_REWRITE(Rejoin, "rejoin")
KILN_ONNX_REWRITE(Slices, "slices")
KILN_ONNX_REWRITE(Swish, "swish")
KILN_ONNX_REWRITE(AfterSwish, "after-swish")
KILN_ONNX_REWRITE(SkipNorm, "skip-norm")
KILN_ONNX_REWRITE(FourBits, "four-bits")
KILN_ONNX_REWRITE(Rotary, "rotary")
KILN_ONNX_REWRITE(Attention, "attention")
KILN_ONNX_REWRITE(SelfQuotient, "self-quotient")
KILN_ONNX_REWRITE(PreciseHead, "precise-head")
KILN_ONNX_REWRITE(NegateOutputsTwice, "negate-outputs-twice")
KILN_ONNX_REWRITE(OfTanh<guarded>, "guarded")
KILN_ONNX_REWRITE(OfTanh<wrong_value>, "wrong-value")
KILN_ONNX_REWRITE(OfTanh<wrong_type>, "wrong-type")
KILN_ONNX_REWRITE(OfTanh<wrong_shape>, "wrong-shape")
KILN_ONNX_REWRITE(OfTanh<wrong_count>, "wrong-count")
KILN_ONNX_REWRITE(OfTanh<wrong_name>, "wrong-name")
KILN_ONNX_REWRITE(OfTanh<wrong_bytes>, "wrong-bytes")
KILN_ONNX_REWRITE(OfTanh<wrong_kernel>, "wrong-kernel")
KILN_ONNX_REWRITE(OfTanh<fails_to_run>, "fails-to-run")
KILN_ONNX_REWRITE(OfTanh<throws>, "throws")
KILN_ONNX_REWRITE(OfTanh<decides>, "decides")
KILN_ONNX_REWRITE(OfTanh<reads_itself>, "reads-itself")
KILN_ONNX_REWRITE(OfTanh<endless>, "endless")
KILN_PLUGIN(ScaleTanh, "scale-tanh")
KILN_PLUGIN(ForgeOnnx, "forge-onnx")

}  // namespace kiln::onnx
