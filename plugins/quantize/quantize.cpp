#include <algorithm>
#include <format>
#include <set>

#include <kiln/compression.hpp>
#include <kiln/data/generation.hpp>
#include <kiln/kiln.hpp>

#include "budget.hpp"
#include "options.hpp"

namespace kiln::quantize {
namespace {

using Kind = Scheme::Kind;

bool gives_nan(const Model& model, const Example& call) {
  return std::ranges::any_of(flatten(model.run(call)) | std::views::values, [](const c10::IValue& leaf) {
    return leaf.isTensor() && !all_finite(leaf.toTensor()) && leaf.toTensor().isnan().any().item<bool>();
  });
}

/// A list of layer types, names and globs.
class Selection {
 public:
  Selection(const Model& model, const Names& entries, const std::string& option) {
    for (const auto& entry : entries) {
      const auto type = without_package(entry);
      types_.insert(type);
      if (model.find_weight(entry)) {
        layers_.insert(entry);
      } else if (!has_kernel(type) && !is_convolution(type)) {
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
    stage.summary("Store weights in 8 or 4 bits, and compute with integers, as quantize_dynamic does or more exactly.")
        .reduces_precision()
        .needs("model")
        .provides("quantized weights");
    options_.declare(stage);
  }

  void check(Review& review) override { options_.check(review); }

  void run(Context& context) override {
    if (!context.model().device().is_cpu())
      throw Error("quantized kernels run only on the CPU",
                  "set `device = \"cpu\"` in a `set-mode` stage before this one");
    const auto quantizer = quantizer_for(context);
    const Model& model = quantizer.model;
    const Selection wanted(model, options_.spec.value_or(Names{"*"}), "qconfig_spec");
    const Selection excluded(model, options_.exclude, "exclude");

    std::vector<Usage> chosen;
    std::map<std::string, std::set<std::string>> left_in_float;
    for (const auto& usage : quantizer.usages) {
      if (model.weight(usage.weight).encoded) continue;
      const auto reason = excluded.contains(usage) ? "`exclude` has them" : obstacle(usage, quantizer, wanted);
      if (reason.empty()) chosen.push_back(usage);
      if (!reason.empty()) left_in_float[reason].insert(label_of(usage.weight));
    }
    if (options_.max_error && options_.dtype != "int4" && !chosen.empty()) {
      const auto candidates = std::exchange(chosen, within_budget(quantizer, chosen, *options_.max_error,
                                                                  budget_samples(context), options_.exclude, context));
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
      throw Error(
          join({std::format("there is nothing to quantize to {}", options_.dtype), join(explanations, "\n    ")},
               explanations.empty() ? "" : ":\n    "),
          options_.is_static() || options_.is_blockwise() ? "" : R"(convolutions need mode = "static")");

    context.progress("quantizing");
    const auto quantized = quantizer.apply(chosen);
    Names names;
    for (const auto& usage : chosen) names.push_back(usage.weight);
    context.info(std::format("quantized {} to {}", count_of(names.size(), "weight"), options_.dtype));
    for (const auto& explanation : explanations) context.info(explanation);
    if (options_.dtype == "float16")
      context.info("LibTorch saves float16 kernels' weights as float32; `amp-init` O2 halves a file");
    context.metric("quantized", {std::ssize(names)});
    context.metric("left_in_float", {reasons});
    // A tighter budget leaves the default bound in force, for a file whose runtime rounds in another way.
    if (options_.max_error > default_max_error) context.put(drift_is_bounded, true);
    set_compressed(context, quantized, names);
  }

 private:
  Quantizer quantizer_for(Context& context) const {
    if (options_.is_static())
      return static_quantizer(context, {scheme(), {options_.percentile, options_.is_symmetric}, options_.smooths},
                              data_to_fit(context));
    if (options_.smooths)
      return dynamic_quantizer(context, scheme(),
                               options_.calibration ? data_to_fit(context) : varied_examples(context));
    if (!options_.is_blockwise()) return dynamic_quantizer(context, scheme(), {});

    const bool is_int4 = options_.dtype == "int4";
    const bool generates = options_.generated_tokens > 0 && is_decoder(context);
    return blockwise_quantizer(
        context, {is_int4 ? 4 : 8, options_.block_size, options_.accuracy_level == 4},
        is_int4 ? WidthBudget{options_.min_bits, options_.max_bits, options_.max_error} : WidthBudget(),
        options_.calibration ? data_to_fit(context)
        : generates          ? text_to_fit(context)
                             : Samples());
  }

  static bool is_decoder(const Context& context) {
    return context.has_examples() && role_of(context.examples()) == Role::Decoder;
  }

  /// A decoder's logits are so large that it gets about a thousand tokens at a time.
  Dataset data_in_batches_of(std::int64_t rows, const Context& context) const {
    constexpr std::int64_t most_tokens = 1024;
    const auto open = [&](std::int64_t size) {
      return Dataset(*options_.source, options_.calibration.value(), context.files(), context.examples(), "labels",
                     size);
    };
    if (!is_decoder(context)) return open(rows);
    const auto length = argument_named(open(1).batch(0).example, "input_ids").numel();
    return open(std::clamp<std::int64_t>(most_tokens / std::max<std::int64_t>(length, 1), 1, rows));
  }

  Example first_rows(const Context& context) const { return data_in_batches_of(32, context).batch(0).example; }

  /// The model is then fit for inputs like these, so its drift is measured on them. Blocks fit the very rows that they
  /// see, so there the first batch is held out for that.
  Samples data_to_fit(Context& context) const {
    constexpr std::int64_t batch_size = 16;
    const auto rows = data_in_batches_of(1, context).rows();
    const bool holds_out = options_.is_blockwise();
    const auto data =
        data_in_batches_of(holds_out ? std::clamp<std::int64_t>(rows / 4, 1, batch_size) : batch_size, context);
    const auto held_out = holds_out ? data.batch(0).rows : 0;
    const auto judged = holds_out ? data.batch(0).example : first_rows(context);
    const auto path = display(options_.calibration.value());
    if (gives_nan(context.reference(), judged) && !gives_nan(context.reference(), context.examples().all().front()))
      throw Error(std::format("the model gives NaN on the first rows of {}", path),
                  "give it inputs that the model takes");
    context.info(std::format("calibrated on {} of {}", count_of(rows - held_out, "row"), path));
    context.put(calibrated_on, CalibratedOn{context.examples().all().front().id, judged});
    return samples_of(data).without_first(holds_out ? 1 : 0);
  }

  /// The last prompt is held out, for the drift. 8 bits gain too little from calibration to wait for any more.
  Samples text_to_fit(Context& context) const {
    auto prompts = generated_text(context, options_.dtype == "int4" ? options_.generated_tokens : 0);
    context.put(calibrated_on, CalibratedOn{context.examples().all().front().id, prompts.back()});
    prompts.pop_back();
    if (!prompts.empty()) context.info("calibrated on text that the model has generated");
    return samples_of(prompts);
  }

  /// Those on which drift is reported, and the first of the calibration data.
  DriftSamples budget_samples(const Context& context) const {
    auto samples = context.drift_samples();
    if (options_.calibration && !context.calibration_rows()) samples.examples.push_back(first_rows(context));
    return samples;
  }

  Scheme scheme() const {
    const auto kind = options_.is_static()          ? (options_.per_channel ? Kind::Static : Kind::StaticPerTensor)
                      : options_.dtype == "float16" ? Kind::Float16
                      : options_.dtype == "quint8"  ? Kind::UInt8Rows
                      : options_.smooths            ? Kind::Smoothed
                      : options_.per_channel        ? Kind::Int8PerChannel
                                                    : Kind::Int8;
    return {.kind = kind, .engine = options_.engine};
  }

  std::string obstacle(const Usage& usage, const Quantizer& quantizer, const Selection& wanted) const {
    const Model& model = quantizer.model;
    const auto layer = parent_name(usage.weight);
    const bool is_attention =
        model.layer(layer).type == "MultiheadAttention" || model.layer(parent_name(layer)).type == "MultiheadAttention";
    const bool follows_pytorch = !options_.smooths && !options_.is_blockwise();
    if (is_attention && follows_pytorch && !wanted.names_type("MultiheadAttention"))
      return "quantize_dynamic leaves MultiheadAttention, unless `qconfig_spec` has that type";
    if (!usage.obstacle.empty()) return usage.obstacle;
    const bool goes_with_head = options_.smooths && is_table_and_head(usage, quantizer.usages, model);
    if (!options_.takes(usage.kind) && !goes_with_head) return std::format("{} needs another `dtype`", usage.kind);
    if (options_.is_blockwise() && is_convolution(usage.kind) && !options_.spec)
      return "blocks take a convolution only if `qconfig_spec` has it";
    if (!wanted.contains(usage)) return "`qconfig_spec` does not have them";
    if (options_.dtype == "float16" && !all_finite(model.weight(usage.weight).value.to(at::kHalf)))
      return "their weights overflow float16";
    return {};
  }

  Options options_;
};

}  // namespace

KILN_PLUGIN(Quantize, "quantize")

}  // namespace kiln::quantize
