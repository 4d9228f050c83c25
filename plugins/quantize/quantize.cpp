#include <algorithm>
#include <cmath>
#include <format>
#include <set>

#include <kiln/compression.hpp>
#include <kiln/data/dataset.hpp>
#include <kiln/kiln.hpp>

#include "budget.hpp"

namespace kiln::quantize {
namespace {

using Kind = Scheme::Kind;

bool is_table(std::string_view type) { return type == "Embedding" || type == "EmbeddingBag"; }

bool is_convolution(std::string_view type) { return type == "Conv1d" || type == "Conv2d" || type == "Conv3d"; }

bool has_kernel(std::string_view type) {
  static const std::set<std::string_view> products{"Linear", "LSTM", "GRU", "LSTMCell", "GRUCell", "RNNCell"};
  return is_table(type) || products.contains(type);
}

bool has_engine(at::QEngine engine) { return std::ranges::count(at::Context::supportedQEngines(), engine) > 0; }

/// A list of layer types, names and globs.
class Selection {
 public:
  Selection(const Model& model, const Names& entries, const std::string& option) {
    for (const auto& entry : entries) {
      const auto type = without_package(entry);
      types_.insert(type);
      if (model.find_weight(entry)) {
        layers_.insert(entry);
      } else if (!has_kernel(type)) {
        std::ranges::copy(layers_selected(model, entry, option), std::inserter(layers_, layers_.end()));
      }
    }
  }

  bool names_type(const std::string& type) const { return types_.contains(type); }

  bool contains(const Usage& usage) const { return names_type(usage.kind) || is_within_one_of(usage.weight, layers_); }

 private:
  std::set<std::string> types_;
  std::set<std::string> layers_;
};

class Quantize final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage
        .summary(
            "Quantize weights as quantize_dynamic does, or convolutions and activations too, from calibration data.")
        .reduces_precision()
        .needs("model")
        .provides("quantized weights");
    stage.option("dtype", dtype_, "qint8 and float16 take linear and recurrent layers; quint8 takes embeddings.")
        .choices({"qint8", "float16", "quint8"});
    stage.option("qconfig_spec", spec_,
                 "The layers to quantize: types, names or globs. Without it, all that `dtype` takes.");
    stage.option("exclude", exclude_, "The layers to leave in float: types, names or globs.");
    stage.option(
        "per_channel", per_channel_,
        "qint8: a scale for each output channel, not one for the whole weight. Static mode has that by default.");
    stage
        .option("engine", engine_,
                "The kernels that verify the model; qnnpack where there is no x86. A loader uses its own.")
        .choices({"x86", "fbgemm", "qnnpack"});
    stage.option("mode", mode_, "Whether activations are quantized as they come, or by ranges from `calibration`.")
        .choices({"dynamic", "static"});
    stage.option("calibration", calibration_, "Real inputs by name, for the ranges of static mode and for `max_error`.")
        .reads();
    stage.choice("data_source", source_, "calibration", "What reads `calibration`, if its extension does not tell.");
    stage
        .option("percentile", percentile_,
                "Static: where an activation's range ends, such as 99.99. Without it, at the extremes.")
        .range(50, 100);
    stage.option("max_error", budget_, "Leave the most sensitive layers in float, until the drift is within this.")
        .range(0);
  }

  void check(Review& review) override {
    check_mode(review);
    if (calibration_) source_->check_path(review, "calibration", *calibration_);
    if (std::isinf(budget_.value_or(0)))
      review.error("max_error", "an infinite `max_error` can stop no model", "give the most that is acceptable");
    if (engine_ != "qnnpack" && !has_engine(at::QEngine::X86)) engine_ = "qnnpack";
    if (engine_ == "qnnpack" && !has_engine(at::QEngine::QNNPACK))
      review.error("engine", "this LibTorch has no qnnpack", "use \"x86\", or another LibTorch");
    if (engine_ == "qnnpack" && dtype_ == "float16")
      review.error("dtype", "the qnnpack engine has no float16 kernels",
                   "use \"qint8\", the x86 engine, or `amp-init`");
    if (per_channel_ && dtype_ == "float16")
      review.error("per_channel", "float16 has no scales", "remove `per_channel`");
    for (const auto& entry : spec_.value_or(Names())) {
      const auto type = without_package(entry);
      if (!has_kernel(type) || takes(type)) continue;
      review.error("qconfig_spec", std::format("{} cannot be quantized to {}", type, dtype_),
                   std::format("give it a `quantize` stage of its own, with `dtype = \"{}\"`",
                               is_table(type) ? "quint8" : "qint8"));
    }
  }

  void run(Context& context) override {
    if (!context.model().device().is_cpu())
      throw Error("quantized kernels run only on the CPU",
                  "set `device = \"cpu\"` in a `set-mode` stage before this one");
    const auto quantizer = is_static()
                               ? static_quantizer(context, {scheme(), *source_, calibration_.value(), percentile_})
                               : dynamic_quantizer(context.model(), context.entry_point(), scheme());
    if (is_static()) context.put(calibrated_on, CalibratedOn{context.examples().all().front().id, first_rows(context)});
    const Model& model = quantizer.model;
    const Selection wanted(model, spec_.value_or(Names{"*"}), "qconfig_spec");
    const Selection excluded(model, exclude_, "exclude");

    std::vector<Usage> chosen;
    std::map<std::string, std::set<std::string>> left_in_float;
    for (const auto& usage : quantizer.usages) {
      if (model.weight(usage.weight).encoded) continue;
      const auto reason = excluded.contains(usage) ? "`exclude` has them" : obstacle(usage, model, wanted);
      if (reason.empty()) chosen.push_back(usage);
      if (!reason.empty()) left_in_float[reason].insert(label_of(usage.weight));
    }
    if (budget_ && !chosen.empty()) {
      const auto candidates =
          std::exchange(chosen, within_budget(quantizer, chosen, *budget_, budget_samples(context), exclude_, context));
      for (const auto& usage : candidates) {
        if (std::ranges::count(chosen, usage.weight, &Usage::weight) == 0)
          left_in_float["`max_error` needs them"].insert(label_of(usage.weight));
      }
    }

    Names explanations;
    Literal::Table reasons;
    for (const auto& [reason, layers] : left_in_float) {
      explanations.push_back(
          std::format("left in float, as {}: {}", reason, list_names({layers.begin(), layers.end()})));
      for (const auto& layer : layers) reasons.emplace_back(layer, Literal{reason});
    }
    if (chosen.empty())
      throw Error(join({std::format("there is nothing to quantize to {}", dtype_), join(explanations, "\n    ")},
                       explanations.empty() ? "" : ":\n    "),
                  is_static() ? "" : R"(convolutions need mode = "static")");

    context.progress("quantizing");
    Names names;
    for (const auto& usage : chosen) names.push_back(usage.weight);
    context.info(std::format("quantized {} to {}", count_of(names.size(), "weight"), dtype_));
    for (const auto& explanation : explanations) context.info(explanation);
    if (dtype_ == "float16")
      context.info("LibTorch saves float16 kernels' weights as float32; `amp-init` O2 halves a file");
    context.metric("quantized", {std::ssize(names)});
    context.metric("left_in_float", {reasons});
    // A tighter budget leaves the default bound in force, for a file whose runtime rounds in another way.
    if (budget_ > default_max_error) context.put(drift_is_bounded, true);
    set_compressed(context, quantizer.apply(chosen), names);
  }

 private:
  bool is_static() const { return mode_ == "static"; }
  bool takes(std::string_view type) const {
    return is_static() ? type == "Linear" || is_convolution(type) : is_table(type) == (dtype_ == "quint8");
  }

  void check_mode(Review& review) {
    if (is_static() && !review.is_set("per_channel")) per_channel_ = true;
    if (is_static() && !calibration_)
      review.error("mode", "static mode needs `calibration`", "name a file with a few hundred real inputs");
    if (is_static() && dtype_ != "qint8") review.error("dtype", "static mode has only qint8", "remove `dtype`");
    if (is_static()) review.provides("static int8");
    if (!is_static() && (percentile_ || (calibration_ && !budget_)))
      review.error(percentile_ ? "percentile" : "calibration", "dynamic mode would not use this",
                   R"(set mode = "static")");
  }

  Example first_rows(const Context& context) const {
    constexpr std::int64_t rows = 32;
    return Dataset(*source_, calibration_.value(), context.files(), context.examples(), "labels", rows)
        .batch(0)
        .example;
  }

  /// Those on which drift is reported, and the first of the calibration data.
  DriftSamples budget_samples(const Context& context) const {
    auto samples = context.drift_samples();
    if (calibration_ && !context.calibration_rows()) samples.examples.push_back(first_rows(context));
    return samples;
  }

  Scheme scheme() const {
    const auto kind = is_static()           ? (per_channel_ ? Kind::Static : Kind::StaticPerTensor)
                      : dtype_ == "float16" ? Kind::Float16
                      : dtype_ == "quint8"  ? Kind::UInt8Rows
                      : per_channel_        ? Kind::Int8PerChannel
                                            : Kind::Int8;
    return {.kind = kind, .engine = engine_};
  }

  std::string obstacle(const Usage& usage, const Model& model, const Selection& wanted) const {
    const auto layer = parent_name(usage.weight);
    const bool is_attention =
        model.layer(layer).type == "MultiheadAttention" || model.layer(parent_name(layer)).type == "MultiheadAttention";
    if (is_attention && !wanted.names_type("MultiheadAttention"))
      return "quantize_dynamic leaves MultiheadAttention, unless `qconfig_spec` has that type";
    if (!usage.obstacle.empty()) return usage.obstacle;
    if (!takes(usage.kind)) return std::format("{} needs another `dtype`", usage.kind);
    if (!wanted.contains(usage)) return "`qconfig_spec` does not have them";
    if (dtype_ == "float16" && !all_finite(model.weight(usage.weight).value.to(at::kHalf)))
      return "their weights overflow float16";
    return {};
  }

  std::string dtype_ = "qint8";
  std::optional<Names> spec_;
  Names exclude_;
  bool per_channel_ = false;
  std::string engine_ = "x86";
  std::string mode_ = "dynamic";
  std::optional<std::filesystem::path> calibration_;
  Chosen<DataSource> source_{"tensors"};
  std::optional<double> percentile_;
  std::optional<double> budget_;
};

}  // namespace

KILN_PLUGIN(Quantize, "quantize")

}  // namespace kiln::quantize
