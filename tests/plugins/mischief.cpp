// A stranger's plugin, whose stages misbehave on request.
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include <kiln/compression.hpp>
#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>
#include <kiln/metric.hpp>
#include <kiln/staging.hpp>

namespace {

void misbehave(const std::string& how) {
  if (how == "crash") (void)std::raise(SIGSEGV);
  if (how == "throw") throw std::runtime_error("thrown on request");
  // NOLINTNEXTLINE(cppcoreguidelines-no-malloc, cppcoreguidelines-owning-memory): volatile, so that the pair stays
  if (void* volatile block = how == "align" ? std::aligned_alloc(64, 128) : nullptr) std::free(block);
  if (how == "exit") std::_Exit(0);
  if (how == "hang") std::this_thread::sleep_for(std::chrono::minutes(1));
  if (how == "wait") kiln::write_file("waiting", "");  // Until the test removes it.
  while (how == "wait" && std::filesystem::exists("waiting"))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

class Misbehave final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Misbehave.");
    stage.option("how", how_, "In what way.").choices({"crash", "throw", "exit", "hang", "wait", "align"});
    stage.option("in_check", in_check_, "Wait until `save` has written its file.");
  }

  void run(kiln::Context& context) override {
    context.progress("misbehaving", 1, 2);
    if (in_check_) {
      context.add_check({"mischief", [how = how_](const kiln::Artifact& /*artifact*/) { misbehave(how); }});
    } else {
      misbehave(how_);
    }
  }

 private:
  std::string how_ = "throw";
  bool in_check_ = false;
};

template <kiln::Effect Declared>
class Scale final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Multiply a weight.").effect(Declared).needs("model");
    stage.option("weight", weight_, "Its name.").required();
    stage.option("by", factor_, "The factor.");
  }

  void run(kiln::Context& context) override {
    auto model = context.model();
    model.set(weight_, model.weight(weight_).value * factor_);
    context.set_model(model);
  }

 private:
  std::string weight_;
  double factor_ = 2;
};

class Skew final : public kiln::Stage {
 public:
  void declare(kiln::Declaration& stage) override {
    stage.summary("Multiply the output, where the first input has certain sizes.").needs("model");
    stage.option("dimension", dimension_, "The dimension whose size decides.");
    stage.option("least", least_, "The least such size.");
    stage.option("most", most_, "The largest such size.");
    stage.option("by", factor_, "The factor.");
  }

  void run(kiln::Context& context) override {
    using kiln::graph::insert;
    auto model = context.model();
    model.rewrite([this](kiln::graph::Graph& graph) {
      auto* size = insert(graph, "aten::size", {graph.inputs()[1], dimension_});
      auto* is_within = insert(graph, "aten::__and__",
                               {insert(graph, "aten::ge", {size, least_}), insert(graph, "aten::le", {size, most_})});
      auto* factor = insert(graph, "aten::pow", {factor_, insert(graph, "aten::Int", {is_within})});
      graph.return_node()->replaceInput(0, insert(graph, "aten::mul", {graph.outputs()[0], factor}));
    });
    context.set_model(model);
  }

 private:
  std::int64_t dimension_ = 0;
  std::int64_t least_ = 0;
  std::int64_t most_ = 1'000'000;
  double factor_ = 2;
};

class MostNegative final : public kiln::PruningFunction {
  at::Tensor importance(const at::Tensor& weight, const kiln::PruningRequest& /*request*/) const override {
    return weight;
  }
};

class LargestOutput final : public kiln::Metric {
  void add(const at::Tensor& outputs, const at::Tensor& /*targets*/) override {
    largest_ = std::max(largest_, outputs.max().item<double>());
  }
  double value() const override { return largest_; }

  double largest_ = 0;
};

/// Writes the reference, whatever the stages did since.
class StaleFormat final : public kiln::Format {
 public:
  bool runs() const override { return true; }

  void write(kiln::Context& context, const kiln::SaveOptions& options,
             const std::filesystem::path& path) const override {
    torchscript()->write(*context.approximated("stale", context.reference()), options, path);
  }

  std::unique_ptr<kiln::Artifact> reopen(kiln::Context& context, const kiln::SaveOptions& options,
                                         const std::filesystem::path& path) const override {
    return torchscript()->reopen(context, options, path);
  }

 private:
  static kiln::Chosen<kiln::Format> torchscript() { return kiln::choose<kiln::Format>("torchscript"); }
};

}  // namespace

KILN_PLUGIN(Misbehave, "misbehave")
KILN_PLUGIN(Scale<kiln::Effect::Preserves>, "scale-secretly")
KILN_PLUGIN(Scale<kiln::Effect::Approximates>, "scale-roughly")
KILN_PLUGIN(Scale<kiln::Effect::Redefines>, "scale-on-purpose")
KILN_PLUGIN(Skew, "skew-secretly")
KILN_PRUNING_FUNCTION(MostNegative, "most_negative")
KILN_METRIC(LargestOutput, "largest")
KILN_FORMAT(StaleFormat, "stale", ".stale")
