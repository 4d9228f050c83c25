// A stage that edits weights, and checks the artifact for its edit.
#include <kiln/kiln.hpp>

namespace {

class RoundWeights final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Round a weight to multiples of a step.").effect(kiln::Effect::Approximates).needs("model");
    stage.option("weight", name_, "Its name.").required();
    stage.option("step", step_, "The distance between the values that it may take.").range(1e-9);
  }

  void run(kiln::Context& context) override {
    auto model = context.model();
    model.set(name_, rounded(model.weight(name_).value));
    context.set_model(model);

    context.add_check({"rounded weights", [this](const kiln::Artifact& artifact) {
                         for (const auto& [name, stored] : artifact.weights()) {
                           if (name == name_ && stored.equal(rounded(stored))) return;
                         }
                         throw kiln::Error("the file does not hold `" + name_ + "` in multiples of the step");
                       }});
  }

 private:
  at::Tensor rounded(const at::Tensor& weight) const { return (weight / step_).round() * step_; }

  std::string name_;
  double step_ = 0.125;
};

}  // namespace

KILN_PLUGIN(RoundWeights, "round-weights")
