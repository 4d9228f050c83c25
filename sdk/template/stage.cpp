#include <kiln/kiln.hpp>

namespace {

class NewStage final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    // Verification holds a stage to its effect. This one moves the outputs a little, so `save` reports the drift.
    stage.summary("Clip every parameter to a range.").effect(kiln::Effect::Approximates).needs("model");
    stage.option("limit", limit_, "The largest magnitude that stays.").range(0);
  }

  void run(kiln::Context& context) override {
    auto model = context.model();  // A cheap copy, which shares the tensors.
    std::int64_t clipped = 0;
    for (const auto& weight : context.model().weights()) {
      if (!weight.is_parameter || !weight.is_first_of_tie()) continue;
      clipped += weight.value.abs().gt(limit_).sum().item<std::int64_t>();
      model.set(weight.name, weight.value.clamp(-limit_, limit_));
    }
    context.metric("clipped", {clipped});
    context.set_model(model);
  }

 private:
  double limit_ = 1.0;
};

}  // namespace

KILN_PLUGIN(NewStage, "new-stage")
