#include <algorithm>
#include <format>

#include <kiln/compression.hpp>
#include <kiln/graph/kernels.hpp>
#include <kiln/kiln.hpp>

#include "casts.hpp"
#include "ranges.hpp"

namespace kiln::amp {
namespace {

/// The examples show only some of the values to come, so those in the top half of the range count as overflows.
constexpr double headroom = 2;

Names labels_of(const std::set<std::string>& layers) {
  Names labels;
  for (const auto& layer : layers) labels.push_back(layer.empty() ? "(the model's own code)" : layer);
  return labels;
}

class AmpInit final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Compute in mixed or half precision, at one of Apex's levels.").reduces_precision().needs("model");
    stage
        .option("opt_level", level_,
                "O0: float32. O1: casts per operator. O2: half weights, batch norm in float32. O3: all half.")
        .choices({"O0", "O1", "O2", "O3"});
    stage.option("dtype", dtype_, "The half type.").choices({"float16", "bfloat16"});
    stage.option("keep_fp32", keep_, "Layers that stay in float32, with all within them: types, names or globs.");
  }

  void check(Review& review) override {
    if (review.has("mixed precision"))
      review.error("", "an earlier `amp-init` has already chosen the precision",
                   "give each precision a [[target]] of its own");
    if (review.has("static int8"))
      review.error("", "casts would come between the static int8 kernels",
                   "give each precision a [[target]] of its own");
    if (level_ != "O0") review.provides("mixed precision");
  }

  void run(Context& context) override {
    auto model = context.model();
    const auto kept = kept_layers(model);
    if (level_ == "O0") {
      require_float32(model);
      set_compressed(context, model, {});
      return;
    }
    graph::expose_kernels(model);
    CastPlan plan{.reduced = dtype_named(dtype_), .full_layers = kept};
    const auto limit = largest_in(plan.reduced);

    Ranges in_full;
    if (context.has_examples()) {
      context.progress("looking for overflows");
      in_full = observe_ranges(model, context.examples(), plan.reduced == at::kHalf ? limit / headroom : limit);
    } else if (plan.reduced == at::kHalf) {
      throw Error("float16 may overflow, and the model has no inputs on which to look for that",
                  "add an [[input]], put this stage after any `wrap` that has the inputs, or use `dtype = "
                  "\"bfloat16\"`, which has the range of float32");
    }
    auto overflowing = in_full.beyond_limit;
    auto stored_in_full = kept;
    for (const auto& weight : model.weights()) {
      if (largest_finite(weight.value) <= limit) continue;
      stored_in_full.insert(parent_name(weight.name));
      overflowing.insert(parent_name(weight.name));
    }
    plan.reduced_weights = reduce_weights(model, stored_in_full);
    std::erase_if(overflowing, [&](const auto& layer) { return !plan.full_layers.insert(layer).second; });
    if (!overflowing.empty())
      context.info(
          std::format("kept in float32, as their values overflow {}: {}", dtype_, list_names(labels_of(overflowing))));

    model.rewrite([plan](graph::Graph& graph) { insert_casts(graph, plan); });
    if (context.has_examples()) refuse_overflow(model, context, in_full);
    set_compressed(context, model, {});
  }

 private:
  std::set<std::string> kept_layers(const Model& model) const {
    std::set<std::string> roots;
    for (const auto& entry : keep_) {
      std::ranges::copy(layers_selected(model, entry, "keep_fp32"), std::inserter(roots, roots.end()));
    }
    std::set<std::string> kept;
    for (const auto& layer : model.layers()) {
      if (is_within_one_of(layer.name, roots)) kept.insert(layer.name);
    }
    return kept;
  }

  static void require_float32(const Model& model) {
    const auto is_half = [](const Weight& weight) { return at::isReducedFloatingType(weight.value.scalar_type()); };
    if (std::ranges::none_of(model.weights(), is_half)) return;
    throw Error("O0 means float32, but the model was captured in half precision",
                "capture it in float32; a half checkpoint is then widened as it loads");
  }

  /// Stores weights in the half type, as far as the level and their values allow. Returns their names.
  std::set<std::string> reduce_weights(Model& model, const std::set<std::string>& kept) const {
    if (level_ == "O1") return {};
    std::set<std::string> full_ties;
    for (const auto& weight : model.weights()) {
      const auto layer = parent_name(weight.name);
      const bool is_batch_norm = model.layer(layer).type.find("BatchNorm") != std::string::npos ||
                                 model.find_weight(child_name(layer, "running_var"));
      // A buffer that is not persistent is a table that the code computes, such as rotary frequencies, and no weight.
      if (kept.contains(layer) || (is_batch_norm && level_ == "O2") || !weight.is_persistent ||
          weight.value.scalar_type() != at::kFloat) {
        full_ties.insert(weight.tie);
      }
    }
    std::set<std::string> reduced;
    std::map<std::string, at::Tensor> by_tie;
    auto weights = model.weights();
    for (auto& weight : weights) {
      if (full_ties.contains(weight.tie)) continue;
      if (!by_tie.contains(weight.tie)) by_tie[weight.tie] = weight.value.to(dtype_named(dtype_));
      weight.value = by_tie[weight.tie];
      reduced.insert(weight.name);
    }
    model.replace_weights(std::move(weights));
    return reduced;
  }

  void refuse_overflow(const Model& model, const Context& context, const Ranges& in_full) const {
    context.progress("running in " + dtype_);
    Ranges in_half;
    try {
      in_half = observe_ranges(model, context.examples(), HUGE_VAL);
    } catch (const std::exception& error) {
      throw Error(std::format("the model does not run in {}: {}", dtype_, explain(error)),
                  "add that layer to `keep_fp32`");
    }
    std::erase_if(in_half.not_finite, [&](const auto& layer) { return in_full.not_finite.contains(layer); });
    if (in_half.not_finite.empty()) return;
    throw VerificationError(
        std::format("{} overflows to infinity or NaN in {}", dtype_, list_names(labels_of(in_half.not_finite))),
        "add the layers that feed them to `keep_fp32`, or use `dtype = \"bfloat16\"`");
  }

  std::string level_ = "O1";
  std::string dtype_ = "float16";
  Names keep_;
};

}  // namespace

KILN_PLUGIN(AmpInit, "amp-init")

}  // namespace kiln::amp
