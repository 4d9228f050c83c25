// A weight encoding: 4 bits for each weight, which pick one of the quantiles of a normal distribution.
#include <format>

#include <kiln/kiln.hpp>
#include <kiln/onnx.hpp>

namespace {

namespace onnx = kiln::onnx;

class Normal4 final : public kiln::Encoding, public onnx::Encoding {
 public:
  explicit Normal4(std::int64_t block) : block_(block) {}

  std::string name() const override { return std::format("normal4 in blocks of {}", block_); }

  // Each block is scaled to lie within -1 and 1. A byte holds the codes of two weights.
  Parts encode(const at::Tensor& weight) const override {
    const auto padding = (block_ - weight.numel() % block_) % block_;
    const auto blocks = at::constant_pad_nd(weight.flatten(), {0, padding}).view({-1, block_});
    const auto scale = blocks.abs().amax(1, /*keepdim=*/true).clamp_min(1e-30);
    const auto quantiles = at::special_ndtri(at::arange(-7, 8) / 15.0 + 0.5);
    const auto levels = quantiles / quantiles.abs().max();  // Zero is among them, so a pruned weight stays pruned.
    const auto codes = at::bucketize(blocks / scale, (levels.slice(0, 1) + levels.slice(0, 0, -1)) / 2);
    const auto pairs = codes.view({blocks.size(0), -1, 2});
    const auto bytes = (pairs.select(2, 0) + pairs.select(2, 1) * 16).to(at::kByte);
    return {{"values", bytes}, {"scale", scale}, {"levels", levels}};
  }

  at::Tensor decode(const Parts& parts, at::IntArrayRef shape) const override {
    const auto bytes = parts.at("values").to(at::kLong);
    const auto codes = at::stack({bytes % 16, bytes.floor_divide(16)}, 2).flatten(1);
    const auto blocks = parts.at("levels").take(codes) * parts.at("scale");
    return blocks.flatten().slice(0, 0, c10::multiply_integers(shape)).view(shape);
  }

  // The same steps in ONNX. The file holds the parts, and is verified against `decode`.
  onnx::Value emit_decoded(const onnx::EncodedWeight& weight) const override {
    const auto bytes = cast(weight.parts.at("values"), onnx::Type::Int64);
    const auto codes = flatten(onnx::stack({bytes % 16, floor_divide(bytes, 16)}, 2), 1);
    const auto blocks = take(weight.parts.at("levels"), 0, codes) * weight.parts.at("scale");
    return reshape(slice(flatten(blocks), 0, 0, c10::multiply_integers(weight.shape)), onnx::values_of(weight.shape));
  }

 private:
  std::int64_t block_;
};

class StoreInNormal4 final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Store matrices and kernels in 4 bits.").effect(kiln::Effect::Approximates).needs("model");
    stage.provides("quantized weights");  // So a format that cannot hold them refuses before anything runs.
    stage.option("block_size", block_, "How many weights share a scale.").range(2, 4096);
    stage.option("weights", glob_, "The weights to store so, as a glob.");
  }

  void check(kiln::Review& review) override {
    if (block_ % 2 != 0) review.error("block_size", "a byte holds two weights", "give an even number");
  }

  void run(kiln::Context& context) override {
    auto model = context.model();
    const auto encoding = std::make_shared<Normal4>(block_);
    for (const auto& weight : context.model().weights()) {
      const bool is_matrix = weight.is_parameter && weight.value.is_floating_point() && weight.value.dim() >= 2;
      if (is_matrix && weight.value.numel() > 0 && kiln::matches_glob(glob_, weight.name))
        model.encode(weight.name, encoding);
    }
    if (model.is_same_state(context.model())) throw kiln::Error("no matrix matches " + glob_, "change `weights`");
    context.set_model(model);
  }

 private:
  std::int64_t block_ = 32;
  std::string glob_ = "*";
};

}  // namespace

KILN_PLUGIN(StoreInNormal4, "normal4")
