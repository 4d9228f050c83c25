// A plugin as it was written against 0.2. Like everything in this folder, it never changes.
#include <kiln/kiln.hpp>
#include <kiln/metric.hpp>
#include <kiln/onnx.hpp>

namespace {

namespace onnx = kiln::onnx;

class Halve final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Halve a weight.").effect(kiln::Effect::Redefines).needs("model");
    stage.option("weight", name_, "Its name.").required();
  }

  void run(kiln::Context& context) override {
    auto model = context.model();
    model.set(name_, model.weight(name_).effective() / 2);
    context.set_model(model);
    if (context.recall("halved").empty()) context.info("no earlier run has halved " + name_);
    context.remember("halved", name_);
  }

 private:
  std::string name_;
};

class HalfPrecision final : public kiln::Encoding, public onnx::Encoding {
 public:
  std::string name() const override { return "half precision"; }
  Parts encode(const at::Tensor& weight) const override { return {{"values", weight.to(at::kHalf)}}; }
  at::Tensor decode(const Parts& parts, at::IntArrayRef /*shape*/) const override {
    return parts.at("values").to(at::kFloat);
  }
  onnx::Value emit_decoded(const onnx::EncodedWeight& weight) const override {
    return cast(weight.parts.at("values"), onnx::Type::Float);
  }
};

class StoreInHalf final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Store `weight` in 16 bits.").effect(kiln::Effect::Approximates).needs("model");
  }

  void run(kiln::Context& context) override {
    auto model = context.model();
    model.encode("weight", std::make_shared<HalfPrecision>());
    context.set_model(model);
  }
};

class HalveByProduct final : public onnx::PatternRewrite {
  onnx::Pattern pattern() const override { return onnx::any_value("x") / 2; }
  bool accepts(const onnx::Match& match) const override { return match["x"].type() == onnx::Type::Float; }
  onnx::Values replacement(const onnx::Match& match) const override { return {match["x"] * 0.5}; }
};

class HalfTheLargestError final : public kiln::Metric {
 public:
  bool needs_labels() const override { return false; }
  bool is_higher_better() const override { return false; }
  void add(const at::Tensor& outputs, const at::Tensor& targets) override {
    largest_ = std::max(largest_, (outputs - targets).abs().max().item<double>());
  }
  double value() const override { return largest_ / 2; }

 private:
  double largest_ = 0;
};

}  // namespace

KILN_PLUGIN(Halve, "halve")
KILN_PLUGIN(StoreInHalf, "store-in-half")
KILN_ONNX_REWRITE(HalveByProduct, "halve-by-product")
KILN_METRIC(HalfTheLargestError, "half_the_largest_error")
