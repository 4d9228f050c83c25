#include <algorithm>
#include <cmath>
#include <format>

#include <kiln/data/dataset.hpp>
#include <kiln/kiln.hpp>

#include "bounded.hpp"
#include "detections.hpp"
#include "tokens.hpp"

namespace kiln::evaluate {
namespace {

/// Scores are ratios of counts, so a drop of exactly the limit must not fail by rounding.
constexpr double rounding = 1e-12;

class Evaluate final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Score each later artifact on real data, and publish none that is not good enough.").needs("model");
    stage.option("data", data_, "The inputs by name, and the labels.").required().reads();
    stage.choice("data_source", source_, "data", "What reads `data`, if its extension does not tell.");
    stage
        .option("metric", metric_,
                "What to score. `agreement`, `cosine` and `kl` compare with the reference, and need no labels.")
        .choices(registry::names("metric"));
    stage.option("method_name", method_, "The entry point to score, if the artifact has several.");
    stage.option("labels", labels_, "The entry of `data` that has them.");
    stage.option("output", output_, "The output to score, if there are several.");
    stage
        .option("batch_size", batch_size_,
                "Rows for each run, unless the model's are fixed. For a metric of tokens or boxes, 1.")
        .range(1);
    stage.option("min", least_, "The lowest score that may be published.");
    stage.option("max", most_, "The highest, for a metric such as `mse`.");
    stage.option("max_drop", largest_drop_, "How much worse than the reference's the score may be.").range(0);
    stage
        .option("max_regression", largest_regression_,
                "How much worse it may be than that of the published artifact which the new one would succeed.")
        .range(0);
  }

  void check(Review& review) override {
    source_->check_path(review, "data", data_);
    if (scores_tokens() && !review.is_set("batch_size")) batch_size_ = 1;  // Logits for every token are large.
    if (scores_boxes()) batch_size_ = 1;
    const bool is_higher_better = new_metric()->is_higher_better();
    if (const auto* wrong = is_higher_better ? "max" : "min"; review.is_set(wrong)) {
      review.error(wrong,
                   std::format("a {} \"{}\" is better, so `{}` would stop only good models",
                               is_higher_better ? "higher" : "lower", metric_, wrong),
                   is_higher_better ? "use `min` or `max_drop`" : "use `max` or `max_drop`");
    } else {
      check_range(review);
    }
    if (largest_regression_ && !new_metric()->needs_labels()) {
      review.error(
          "max_regression",
          std::format("\"{}\" measures the distance from the new model, so it cannot tell which is better", metric_),
          "use a metric with labels, or `perplexity`");
    }
    if (least_ || most_ || largest_drop_ || largest_regression_) review.provides("threshold");
  }

  void run(Context& context) override {
    const bool is_other_call = method_ && method_ != context.entry_point().method;
    const auto entry = is_other_call ? std::optional(EntryPoint{.method = method_.value_or("")}) : std::nullopt;
    const auto scored = context.for_entry_point(entry.value_or(context.entry_point()));
    dataset(*scored, scored->examples());  // Bad data fails here, before any later stage has worked for nothing.
    if ((least_ || most_ || largest_drop_) && !is_other_call) context.put(is_gated_on_data, true);
    context.add_check(Check([this](const Candidate& candidate) { return judge(candidate); }, entry));
  }

 private:
  using Run = std::function<c10::IValue(const Example&)>;

  std::shared_ptr<Metric> new_metric() const { return registry::create<Metric>("metric", metric_); }

  bool scores_tokens() const { return std::dynamic_pointer_cast<TokenMetric>(new_metric()) != nullptr; }

  bool scores_boxes() const { return std::dynamic_pointer_cast<DetectionMetric>(new_metric()) != nullptr; }

  /// A percentage in place of a share is the usual cause.
  void check_range(Review& review) const {
    const auto bounded = std::dynamic_pointer_cast<BoundedMetric>(new_metric());
    const auto range = bounded ? bounded->range() : ScoreRange();
    const auto refuse = [&](const char* option, double limit) {
      review.error(option,
                   std::format("\"{}\" lies between {:g} and {:g}, so a `{}` of {:g} can stop no model", metric_,
                               range.lowest, range.highest, option, limit),
                   "give a limit within that range, such as 0.01 for 1%, or remove it");
    };
    if (least_ && *least_ <= range.lowest) refuse("min", *least_);
    if (most_ && *most_ >= range.highest) refuse("max", *most_);
    if (largest_drop_ && *largest_drop_ >= range.highest - range.lowest) refuse("max_drop", *largest_drop_);
    if (largest_regression_ && *largest_regression_ >= range.highest - range.lowest)
      refuse("max_regression", *largest_regression_);
  }

  Dataset dataset(const Context& context, const Examples& examples) const {
    Dataset data(*source_, data_, context.files(), examples, labels_, batch_size_);
    if (new_metric()->needs_labels() && !scores_tokens() && !data.has_labels()) {
      throw Error(std::format("{} has no entry `{}`: it has {}", display(data_), labels_, list_names(data.entries())),
                  R"(name the labels in `labels`, or use the metric "agreement" or "cosine")");
    }
    return data;
  }

  Check::Measures judge(const Candidate& candidate) {
    const Context& context = candidate.context;
    const auto data = dataset(context, candidate.examples());
    const auto own = score(context, data, candidate.artifact_runs ? "the artifact" : "the model",
                           [&](const Example& example) { return candidate.run(example); });
    const auto reference = reference_score(context, data);
    const auto verdict = std::format("{} is {:.5g} on the {} of {}, and the reference's is {:.5g}", metric_, own,
                                     count_of(data.rows(), "row"), display(data_), reference);

    // NaN passes no limit.
    const auto require = [&](const char* option, std::optional<double> limit, const auto& margin_of) {
      const auto passes = [&](double value) { return !limit || margin_of(value, *limit) >= -rounding; };
      if (passes(own)) return;
      throw VerificationError(std::format("{}, but `{}` of `evaluate` is {:g}", verdict, option, limit.value_or(0)),
                              passes(reference)
                                  ? "compress less, or leave the most sensitive layers out"
                                  : "the checkpoint itself falls short: export another, or check the data");
    };
    require("min", least_, [](double value, double limit) { return value - limit; });
    require("max", most_, [](double value, double limit) { return limit - value; });
    if (scores_boxes() && largest_drop_ && !least_ && reference <= *largest_drop_)
      throw VerificationError(
          verdict + ", which is too low for `max_drop` to stop anything",
          "check that the data's classes are numbered as the model's, with `--classes` of `kiln data`");
    require("max_drop", largest_drop_, [&](double value, double limit) { return limit - shortfall(value, reference); });
    context.info(verdict);
    Check::Measures measures{{metric_, own}, {"reference_" + metric_, reference}};
    if (largest_regression_) compare_with_predecessor(candidate, data, *largest_regression_, measures);
    return measures;
  }

  double shortfall(double value, double other) const {
    return new_metric()->is_higher_better() ? other - value : value - other;
  }

  void compare_with_predecessor(const Candidate& candidate, const Dataset& data, double limit,
                                Check::Measures& measures) const {
    const Context& context = candidate.context;
    if (!candidate.predecessor)
      throw Error("`max_regression` has nothing to compare with, since no later stage publishes", "add a `save` stage");
    const auto old = candidate.predecessor();
    if (!old) {
      context.info("nothing is published there yet, so `max_regression` has nothing to compare with");
      return;
    }
    const auto own = measures.front().second;
    const auto other = measures.emplace_back("predecessor_" + metric_, score_of(*old, context, data)).second;
    const auto verdict = std::format("{} is {:.5g}, and that of {} is {:.5g}", metric_, own, old->name, other);
    // Any number is better than none.
    if (std::isfinite(own) && (std::isnan(other) || shortfall(own, other) <= limit + rounding)) {
      context.info(verdict);
      return;
    }
    for (const auto& [name, value] : measures) context.metric(name, {value});
    throw VerificationError(std::format("{}, but `max_regression` of `evaluate` is {:g}", verdict, limit),
                            "the published model stays; to replace it all the same, publish once without that limit");
  }

  double score_of(const Predecessor& old, const Context& context, const Dataset& data) const {
    try {
      return score(context, data, old.name, old.run);
    } catch (const VerificationError&) {
      throw;
    } catch (const std::exception& error) {
      throw VerificationError(std::format("{} cannot be scored as the new artifact is: {}", old.name, explain(error)),
                              "move it away, or publish once without `max_regression`");
    }
  }

  /// Targets share their reference, and so its score.
  double reference_score(const Context& context, const Dataset& data) {
    if (!scored_ || !scored_->reference.is_same_state(context.reference()) || scored_->entry != context.entry_point())
      scored_ = {context.reference(), context.entry_point(), score(context, data, "the reference", {})};
    return scored_->score;
  }

  /// With no `run`, the reference's own.
  double score(const Context& context, const Dataset& data, const std::string& subject, const Run& run) const {
    const auto metric = new_metric();
    const Run of_reference = [&model = context.reference()](const Example& example) {
      return model.call(example.entry, model.arguments(example));
    };
    for (std::int64_t index = 0; index < data.batches(); ++index) {
      context.progress("scoring " + subject, index, data.batches());
      const auto batch = data.batch(index);
      const auto all_outputs = (run ? run : of_reference)(batch.example);
      if (scores_boxes()) {
        add_image(*metric, all_outputs, batch, context);
        continue;
      }
      const auto outputs = chosen_output(all_outputs, batch.rows);
      const auto targets = metric->needs_labels() ? batch.labels
                           : run                  ? chosen_output(of_reference(batch.example), batch.rows)
                                                  : outputs;
      if (scores_tokens()) {
        add_tokens(*metric, batch.example, outputs, targets);
      } else if (metric->needs_labels() && has_as_many_tokens_as_classes(context, outputs, targets)) {
        metric->add(outputs.flatten(0, 1), targets.flatten());
      } else {
        metric->add(outputs, targets);
      }
    }
    return metric->value();
  }

  void add_image(Metric& metric, const c10::IValue& outputs, const Dataset::Batch& batch,
                 const Context& context) const {
    if (batch.rows > 1)
      throw Error(std::format("\"{}\" scores one image at a time, and the model takes {}", metric_, batch.rows),
                  "capture it with one image, or with a dynamic batch");
    add_detections(metric, outputs, batch.labels, output_ ? std::optional(output_->text) : std::nullopt, context);
  }

  /// A metric would then take the tokens for the classes. Only the tokens' dimension varies among the examples.
  bool has_as_many_tokens_as_classes(const Context& context, const at::Tensor& outputs,
                                     const at::Tensor& labels) const {
    if (outputs.dim() != 3 || labels.dim() != 2 || outputs.size(1) != outputs.size(2)) return false;
    return std::ranges::any_of(context.examples().all(), [&](const Example& example) {
      return chosen_output(context.reference().run(example), 0).size(1) != outputs.size(1);
    });
  }

  at::Tensor chosen_output(const c10::IValue& outputs, std::int64_t rows) const {
    const auto leaves = flatten(outputs);
    Names names;
    for (const auto& [label, leaf] : leaves) names.push_back(output_name(label));
    // Beside a cache, only the logits can be meant.
    const auto is_cache = [](const std::string& name) { return name.starts_with("present."); };
    const auto own = std::ranges::find_if_not(names, is_cache);
    const auto index = (output_ ? std::ranges::find(names, output_->text) : own) - names.begin();
    if (index == std::ssize(names) || (!output_ && !std::all_of(own + 1, names.end(), is_cache)))
      throw Error(std::format("the model's outputs are {}", list_names(names)),
                  "choose one of them with `output` of `evaluate`");
    const auto& leaf = leaves[index].second;
    if (!leaf.isTensor() || leaf.toTensor().dim() == 0 || leaf.toTensor().size(0) < rows)
      throw Error(std::format("the output `{}` has no row for each sample", names[index]), "choose another `output`");
    return leaf.toTensor().narrow(0, 0, rows);
  }

  struct Scored {
    Model reference;
    EntryPoint entry;
    double score = 0;
  };

  std::filesystem::path data_;
  Chosen<DataSource> source_{"tensors"};
  std::string metric_ = "accuracy";
  std::optional<std::string> method_;
  std::string labels_ = "labels";
  std::optional<NameOrIndex> output_;
  std::int64_t batch_size_ = 32;
  std::optional<double> least_;
  std::optional<double> most_;
  std::optional<double> largest_drop_;
  std::optional<double> largest_regression_;
  std::optional<Scored> scored_;
};

}  // namespace

KILN_PLUGIN(Evaluate, "evaluate")

}  // namespace kiln::evaluate
