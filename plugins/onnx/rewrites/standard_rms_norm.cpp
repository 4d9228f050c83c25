// Turns the nodes of an RMS norm into one RMSNormalization.
#include "rewrites/standard_operator.hpp"

namespace kiln::onnx {
namespace {

class FuseRmsNorm final : public PatternRewrite {
  Pattern pattern() const override {
    const auto x = any_value("x");
    const auto mean = op("ReduceMean", {one_of({op("Pow", {x, 2}), x * x}), any_constant("axes")}, {{"keepdims", 1}});
    const auto variance = mean + any_constant("epsilon");
    const auto root = op("Sqrt", {variance});
    return one_of({x / root, x * one_of({op("Reciprocal", {root}), op("Pow", {variance, -0.5})})}) * any_value("scale");
  }

  bool accepts(const Match& match) const override {
    const auto x = match["x"];
    return x.type() == Type::Float && x.facts().shape && ints_in(match["axes"]) == Ints{x.rank() - 1} && x.extent(-1) &&
           match["scale"].facts().shape == Shape{x.shape().back()} && match["epsilon"].as_double() > 0;
  }

  Values replacement(const Match& match) const override {
    const Attributes settings{{"axis", -1}, {"epsilon", match["epsilon"].as_double().value()}};
    return {emit("RMSNormalization", {match["x"], match["scale"]}, settings)};
  }
};

class StandardRmsNorm final : public StandardOperator {
  std::size_t apply(Graph& graph) const override { return in_steps<FuseRmsNorm>(graph); }
};

}  // namespace

KILN_ONNX_REWRITE(StandardRmsNorm, "standard-rms-norm")

}  // namespace kiln::onnx
