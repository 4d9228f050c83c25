#include <format>

#include <kiln/kiln.hpp>
#include <kiln/model/mode.hpp>

namespace kiln {
namespace {

class SetMode final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Put the model in eval or train mode.").effect(Effect::Redefines).needs("model").provides("mode");
    stage.option("mode", mode_, "The mode to export.").choices({"eval", "train"});
    stage.option("requires_grad", requires_grad_, "Whether the saved parameters require gradients.");
    stage.option(
        "rewrite", rewrite_,
        "Flip the dropout, norm, recurrent and attention flags of a model that was captured in the other mode.");
    stage.option("device", device_, "Where the export computes from here on.");
  }

  void check(Review& review) override {
    if (const auto problem = device_ ? device_problem(*device_) : std::nullopt) {
      review.error("device", *problem,
                   "use \"cpu\", since artifacts run on any device, or build kiln against a LibTorch that has it");
    }
  }

  void run(Context& context) override {
    auto model = context.model();
    const auto mode = mode_ == "train" ? Mode::Train : Mode::Eval;
    if (const auto evidence = other_mode_evidence(model, context.entry_point(), mode)) {
      const auto* other = mode == Mode::Train ? "eval" : "train";
      if (!rewrite_) {
        throw Error(std::format("the model was captured in {} mode ({}), and has lost the branches of {} mode", other,
                                *evidence, mode_),
                    std::format("capture it again after `model.{}()`, or set `rewrite = true` to flip its dropout, "
                                "norm, recurrent and attention flags",
                                mode_));
      }
      if (const auto random = mode == Mode::Eval ? unflagged_randomness(model, context.entry_point()) : std::nullopt) {
        throw Error(
            std::format("the model was captured in train mode, and {} has no flag that `rewrite` could flip", *random),
            "capture it again after `model.eval()`");
      }
      context.info(std::format(
          "rewriting the flags of {} mode; any other branch on `self.training` stays as it was captured", other));
      rewrite_mode(model, mode);
    }
    model.set_mode(mode);
    if (device_) model.set_device(c10::Device(*device_));

    auto weights = model.weights();
    for (auto& weight : weights)
      weight.requires_grad = requires_grad_ && weight.is_parameter && weight.value.is_floating_point();
    model.replace_weights(std::move(weights));
    context.set_model(std::move(model));
  }

 private:
  std::string mode_ = "eval";
  bool requires_grad_ = false;
  bool rewrite_ = false;
  std::optional<std::string> device_;
};

}  // namespace

KILN_PLUGIN(SetMode, "set-mode")

}  // namespace kiln
