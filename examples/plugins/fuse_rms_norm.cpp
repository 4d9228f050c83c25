// A rewrite that turns the six or seven nodes of an RMS norm, as Llama and T5 have it, into one RMSNormalization.
#include <kiln/onnx.hpp>

namespace {

using namespace kiln::onnx;

class FuseRmsNorm final : public PatternRewrite {
  std::int64_t least_opset() const override { return 23; }

  Pattern pattern() const override {
    const auto x = any_value("x");
    const auto squares = one_of({op("Pow", {x, 2}), x * x});
    const auto mean = op("ReduceMean", {squares, any_constant("axes")}, {{"keepdims", 1}});
    const auto root = op("Sqrt", {mean + any_constant("epsilon")});
    return one_of({x / root, x * op("Reciprocal", {root})}) * any_value("scale");
  }

  // The operator normalises the last axis, in float32, and has a factor for each element along it.
  bool accepts(const Match& match) const override {
    const auto x = match["x"];
    return x.type() == Type::Float && ints_in(match["axes"]) == Ints{x.rank() - 1} &&
           match["scale"].shape() == Shape{x.shape().back()} && match["epsilon"].as_double();
  }

  Values replacement(const Match& match) const override {
    const double epsilon = match["epsilon"].as_double().value();
    return {emit("RMSNormalization", {match["x"], match["scale"]}, {{"axis", -1}, {"epsilon", epsilon}})};
  }
};

}  // namespace

KILN_ONNX_REWRITE(FuseRmsNorm, "fuse-rms-norm")
