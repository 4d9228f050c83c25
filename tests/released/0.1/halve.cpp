// A plugin as it was written against 0.1. Like everything in this folder, it never changes.
#include <kiln/kiln.hpp>

namespace {

class Halve final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Halve a weight.").effect(kiln::Effect::Redefines).needs("model");
    stage.option("weight", name_, "Its name.").required();
  }

  void run(kiln::Context& context) override {
    auto model = context.model();
    model.set(name_, model.weight(name_).value / 2);
    context.set_model(model);
    context.metric("elements", {model.weight(name_).value.numel()});
    context.add_check({"halved", [this](const kiln::Artifact& artifact) {
                         if (artifact.weights().empty()) throw kiln::Error("the file lacks `" + name_ + "`");
                       }});
  }

 private:
  std::string name_;
};

}  // namespace

KILN_PLUGIN(Halve, "halve")
