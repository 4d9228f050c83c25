#include <format>

#include <kiln/graph/compose.hpp>
#include <kiln/kiln.hpp>

#include "calls.hpp"

namespace kiln::wrap {
namespace {

class Wrap final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Place the model in a scripted wrapper, such as one that takes text.");
    stage.option("wrapper", path_, "A scripted file with a placeholder for the model.").required().reads();
    stage.option("slot", slot_, "The layer of the wrapper that the model replaces.");
    stage.encloses("inputs", "Examples for the wrapper, as in { texts = [\"a sentence\", \"another\"] }.");
    stage.option("seq_padding_control", sequence_padding_,
                 "Given to the wrapper's `set_padding_control` as \"sequence_length\".");
    stage.option("batch_padding_control", batch_padding_,
                 "Given to the wrapper's `set_padding_control` as \"batch_length\".");
    stage.option("accelerate", accelerate_, "PyText's accelerator options. It must be empty.");
  }

  void check(Review& review) override {
    if (accelerate_.empty()) return;
    review.error("accelerate", "kiln lowers to no accelerator, so it cannot honour " + list_names(accelerate_),
                 "remove it; `amp-init` gives half precision, and `quantize` int8");
  }

  void run(Context& context) override {
    if (!wrapper_) wrapper_ = configured_wrapper(context);
    const auto connect = [model = context.model(), slot = slot_](graph::Node* call, const std::string& callee) {
      return insert_model_call(call, callee, model, slot);
    };
    const auto wrapped = graph::compose(*wrapper_, {{slot_, context.model()}}, connect);
    if (wrapped.has_entry_point(context.entry_point())) require_slot_is_used(wrapped, context);
    context.set_model(wrapped);
  }

 private:
  Model configured_wrapper(const Context& context) const {
    const auto wrapper = Model::load(path_, context.files());
    if (slot_.empty() || wrapper.capture() == Capture::Exported)
      throw Error("a wrapper must be a TorchScript file, and its slot one of its layers",
                  "make it with torch.jit.script");
    auto module = graph::as_loaded(wrapper);
    for (const auto& [dimension, sizes] :
         {std::pair{"sequence_length", sequence_padding_}, {"batch_length", batch_padding_}}) {
      if (!sizes) continue;
      if (!module.find_method("set_padding_control")) {
        context.warn(
            std::format("the wrapper has no method `set_padding_control`, so the {} is not padded", dimension));
        continue;
      }
      try {
        module.run_method("set_padding_control", dimension, *sizes);
      } catch (const std::exception& error) {
        throw Error(std::format("the wrapper's `set_padding_control` refuses {} for the {}: {}", format_shape(*sizes),
                                dimension, explain(error)),
                    "PyText's lists start at 0 and ascend, as in [0, 32, 128]");
      }
    }
    return wrapper;
  }

  /// Otherwise the placeholder that the wrapper does call would be published in the model's stead.
  void require_slot_is_used(const Model& wrapped, const Context& context) const {
    const auto call = graph::of(wrapped, context.entry_point());
    for (const graph::Node* node : graph::nodes(*call)) {
      if (is_within(graph::layer_of(node), slot_)) return;
    }
    throw Error(std::format("the wrapper's `{}` never calls `{}`", context.entry_point().method, slot_),
                "name the placeholder that it does call in `slot`");
  }

  std::filesystem::path path_;
  std::string slot_ = "model";
  std::optional<std::vector<std::int64_t>> sequence_padding_;
  std::optional<std::vector<std::int64_t>> batch_padding_;
  Names accelerate_;
  std::optional<Model> wrapper_;  // The stage runs again for each earlier state.
};

}  // namespace

KILN_PLUGIN(Wrap, "wrap")

}  // namespace kiln::wrap
