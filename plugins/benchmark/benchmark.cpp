#include <algorithm>
#include <chrono>
#include <format>

#include <kiln/data/generation.hpp>
#include <kiln/kiln.hpp>

namespace kiln {
namespace {

/// The times of one call, in milliseconds.
class Timings {
 public:
  explicit Timings(std::function<void()> call) : call_(std::move(call)) {}

  /// The first calls after another runtime has had the cores are not typical.
  void add(std::int64_t count, std::int64_t untimed) {
    for (std::int64_t run = -untimed; run < count; ++run) {
      const auto start = std::chrono::steady_clock::now();
      call_();
      if (run >= 0)
        times_.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    }
  }

  double percentile(double share) const { return at::tensor(times_).quantile(share).item<double>(); }

 private:
  std::function<void()> call_;
  std::vector<double> times_;
};

class Benchmark final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Time each later artifact in its runtime, beside the reference in LibTorch.").needs("model");
    stage.option("runs", runs_, "Timed runs of each, on the example inputs.").range(1, 1e6);
    stage.option("warmup", warmup_, "Untimed runs before each turn.").range(0, 1e6);
    stage
        .option("prompt_tokens", prompt_tokens_,
                "For a decoder, the length of the prompt, after which one step is timed.")
        .range(1, 1e6);
    stage.option("min_speedup", least_speedup_, "The least ratio of the median times that may be published.").range(0);
  }

  void check(Review& review) override {
    if (least_speedup_ == 0)
      review.error("min_speedup", "a `min_speedup` of 0 can stop no model", "raise it, or remove it");
    if (least_speedup_) review.provides("threshold");
  }

  void run(Context& context) override {
    context.examples();
    context.add_check(Check([this](const Candidate& candidate) { return judge(candidate); }));
  }

 private:
  Check::Measures judge(const Candidate& candidate) const {
    if (role_of(candidate.examples()) != Role::Decoder)
      return compare(candidate, candidate.context.examples().all().front());
    Conversation conversation;
    conversation.add(some_tokens(candidate.examples(), 1, prompt_tokens_));
    const auto prompt = conversation.next_call(candidate.examples());
    const auto step = step_after(prompt, conversation, candidate);
    Timings of_prompt(candidate.prepare(prompt));
    of_prompt.add(std::min<std::int64_t>(runs_, 5), 1);
    auto measures = compare(candidate, step);
    const auto prompt_rate = 1000 * static_cast<double>(prompt_tokens_) / of_prompt.percentile(0.5);
    const auto decoding_rate = 1000 / measures.front().second;
    candidate.context.info(std::format("{:.1f} tokens a second for a prompt of {}, and {:.1f} for decoding after it",
                                       prompt_rate, prompt_tokens_, decoding_rate));
    measures.insert(measures.end(),
                    {{"prompt_tokens_per_second", prompt_rate}, {"decode_tokens_per_second", decoding_rate}});
    return measures;
  }

  Example step_after(const Example& prompt, Conversation& conversation, const Candidate& candidate) const {
    try {
      conversation.remember(prompt, candidate.run(prompt));
      conversation.add(some_tokens(candidate.examples(), 1, 1));
      auto step = conversation.next_call(candidate.examples());
      candidate.run(step);
      return step;
    } catch (const std::exception& error) {
      throw Error(std::format("the model does not go on after {} tokens: {}", prompt_tokens_, explain(error)),
                  "lower `prompt_tokens` of `benchmark`");
    }
  }

  /// The first measure is the median time.
  Check::Measures compare(const Candidate& candidate, const Example& example) const {
    const Context& context = candidate.context;
    Timings own(candidate.prepare(example));
    Timings reference(context.reference().prepare(example.entry, context.reference().arguments(example)));
    // They take turns, so that a change in the machine's load falls on both.
    constexpr std::int64_t turn = 10;
    for (std::int64_t done = 0; done < runs_; done += turn) {
      context.progress("timing", done, runs_);
      for (auto* timings : {&own, &reference}) timings->add(std::min(turn, runs_ - done), warmup_);
    }

    const auto speedup = reference.percentile(0.5) / own.percentile(0.5);
    const auto verdict =
        std::format("{:.3g} ms {} (95th percentile {:.3g}), and the reference {:.3g} ms ({:.3g}): a speedup of {:.3g}",
                    own.percentile(0.5), example.where(), own.percentile(0.95), reference.percentile(0.5),
                    reference.percentile(0.95), speedup);
    if (speedup < least_speedup_.value_or(0)) {
      throw VerificationError(std::format("{}, but `min_speedup` of `benchmark` is {:g}", verdict, *least_speedup_),
                              "time it on an idle machine, at the sizes that it will serve");
    }
    context.info(verdict);
    return {{"median_ms", own.percentile(0.5)},
            {"p95_ms", own.percentile(0.95)},
            {"reference_median_ms", reference.percentile(0.5)},
            {"reference_p95_ms", reference.percentile(0.95)},
            {"speedup", speedup}};
  }

  std::int64_t runs_ = 30;
  std::int64_t warmup_ = 2;
  std::int64_t prompt_tokens_ = 32;
  std::optional<double> least_speedup_;
};

}  // namespace

KILN_PLUGIN(Benchmark, "benchmark")

}  // namespace kiln
