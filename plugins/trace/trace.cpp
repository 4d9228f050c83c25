#include <algorithm>
#include <format>

#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>

namespace kiln {
namespace {

class Trace final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Specialise one method into `forward`, keeping sizes symbolic and branches on data.")
        .needs("model")
        .provides("trace");
    stage.option("method_name", entry_.method, "The method to export.");
    stage.option("module", entry_.layer, "The layer that has it, if not the whole model.");
    stage.option("input_key", entry_.inputs, "The inputs that it takes, if not all.");
    stage.option("predict_params", entry_.fixed_arguments, "Values for arguments that are not inputs.");
    stage.option(
        "check_trace", check_trace_,
        "If any value was made a constant, compare the result with the model at once, not only when it is saved.");
  }

  void check(Review& review) override {
    Names names;
    for (const auto& input : review.inputs().specs) names.push_back(input.name);
    for (const auto& key : entry_.inputs) {
      if (names.empty() || std::ranges::any_of(names, [&](const auto& name) { return is_within(name, key); })) continue;
      review.error("input_key", std::format("there is no input `{}`", key), suggest(key, names));
    }
  }

  std::optional<EntryPoint> entry_point() const override { return entry_; }

  void run(Context& context) override {
    const Model source = context.model();
    const auto& entry = context.entry_point();
    const auto traced = context.specialised(source);
    if (source.capture() == Capture::Traced && !source.is_specialised() && !entry.layer.empty())
      require_known_order(context, traced);
    if (check_trace_) context.examples();
    if (check_trace_ && traced.has_folded_values()) {
      for (const auto& example : context.examples().all()) {
        context.progress("checking " + example.where());
        const auto distance = measure(traced.run(example), source.run(example));
        if (!distance.within(default_tolerance))
          throw VerificationError(
              std::format("tracing changed the outputs {}: {}", example.where(), distance.describe(default_tolerance)));
      }
    }
    context.set_model(traced);
  }

 private:
  /// The tracer gives a layer the values that cross its border, in the order of their use and not of its signature.
  static void require_known_order(const Context& context, const Model& traced) {
    const auto arguments = traced.signature({}).size();
    const auto tuple = graph::of(traced, {})->outputs().front()->type()->cast<c10::TupleType>();
    const auto outputs = tuple ? tuple->elements().size() : 1;
    if (arguments <= 1 && outputs <= 1) return;
    const auto& layer = context.entry_point().layer;
    throw Error(std::format("`{}` has {} and {}, and a traced file does not keep their order for a layer", layer,
                            count_of(arguments, "argument"), count_of(outputs, "output")),
                "capture that layer as a model of its own, or the whole model with `kiln capture --as script`");
  }

  EntryPoint entry_;
  bool check_trace_ = true;
};

}  // namespace

KILN_PLUGIN(Trace, "trace")

}  // namespace kiln
