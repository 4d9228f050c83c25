// The stage that makes a model give probabilities, its best classes, or boxes.
#include <algorithm>
#include <format>

#include "enclosed.hpp"
#include "settings.hpp"

namespace kiln::images {
namespace {

bool look_like_probabilities(const at::Tensor& scores, std::int64_t axis) {
  return scores.size(axis) > 1 && scores.ge(0).all().item<bool>() &&
         (scores.sum(axis) - 1).abs().lt(1e-3).all().item<bool>();
}

/// transformers keeps 100 pairs of a query and a class for some models, and one for each query for others.
std::int64_t usual_count(std::int64_t queries, std::int64_t classes) {
  return std::clamp<std::int64_t>(100, queries, queries * classes);
}

class Postprocess final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Make the model give probabilities or its best classes in place of logits, and DETR give boxes.");
    stage.encloses("inputs", "Examples, if not those of the stages before.");
    stage.option("output", output_, "The output that has the logits, if it is neither the only one nor `logits`.");
    stage
        .option("activation", activation_,
                "What makes probabilities of them. By default what the capture records, or else softmax.")
        .choices({"softmax", "sigmoid", "none"});
    stage
        .option("top_k", top_k_,
                "Give only so many `scores`, best first, with the numbers of their classes as `labels`.")
        .range(1);
  }

  void run(Context& context) override {
    if (source_.empty()) write_source(context);  // The stage runs again for each earlier state.
    context.set_model(compose({{"model", context.model()}}, source_));
  }

 private:
  /// One output, and how it holds its classes.
  struct Logits {
    std::string source;
    std::int64_t axis = 0;
    std::int64_t classes = 0;
    std::string activation;

    std::string activated() const {
      return source + (activation == "softmax"   ? std::format(".softmax({})", axis)
                       : activation == "sigmoid" ? ".sigmoid()"
                                                 : "");
    }
  };

  void write_source(const Context& context) {
    const Enclosed model(context);
    if (model.selects_rows() && !output_)
      throw Error("the model gives detections already, and no logits",
                  "remove this stage, or name the logits in `output`");
    const auto* known = context.find(model_conventions);
    const auto logits = find_logits(model, known ? known->activation : "");
    const bool has_boxes = model.has_output("pred_boxes") && !output_;
    // DETR's last class stands for no object.
    const auto named = logits.classes - (has_boxes && logits.activation == "softmax" ? 1 : 0);
    if (known && !known->labels.empty() && std::ssize(known->labels) != named) {
      throw Error(std::format("the model has scores for {} classes, and there are {}", named,
                              count_of(known->labels.size(), "label")),
                  "name each class in `labels` of `load-checkpoint`");
    }

    Names parameters{"self"};
    Names passed;
    for (const auto& argument : model.arguments()) {
      parameters.push_back(std::format("{}: {}", argument.name(), argument.type()->annotation_str()));
      passed.push_back(std::format("{0}={0}", argument.name()));
    }
    source_ =
        std::format("def forward({}):\n  outputs = self.model({})\n{}", join(parameters, ", "), join(passed, ", "),
                    has_boxes ? giving_boxes(model, logits, context.find(raw_images)) : giving_classes(logits));
  }

  Logits find_logits(const Enclosed& model, const std::string& recorded) const {
    const auto names = model.output_names();
    const auto name = output_ ? output_->text : names.size() == 1 ? names.front() : "logits";
    const auto sample = model.output(name, "output");
    if (!sample.is_floating_point() || sample.dim() < 2)
      throw Error(std::format("the output `{}` is {}, and so holds no logits", name, describe(sample)),
                  "choose another `output`");
    const std::int64_t axis = sample.dim() >= 4 ? 1 : -1;
    if (!activation_ && recorded.empty() && look_like_probabilities(sample, axis))
      throw Error(std::format("the output `{}` holds probabilities already", name), R"(set `activation = "none"`)");
    const auto usual = sample.size(axis) == 1 ? "sigmoid" : "softmax";
    Logits logits{model.output_in("outputs", name), axis, sample.size(axis),
                  activation_.value_or(recorded.empty() ? usual : recorded)};
    if (logits.activation == "softmax" && logits.classes == 1)
      throw Error("the softmax of one class is always 1", R"(set `activation = "sigmoid"`)");
    return logits;
  }

  void require_among(std::int64_t count) const {
    if (top_k_ > count)
      throw Error(std::format("`top_k` is {}, and the model has only {} to choose from", top_k_.value_or(0), count),
                  "lower it");
  }

  std::string giving_classes(const Logits& logits) const {
    if (!top_k_) return std::format("  return {{\"probabilities\": {}}}\n", logits.activated());
    require_among(logits.classes);
    return std::format("  scores, labels = {}.topk({}, {})\n  return {{\"scores\": scores, \"labels\": labels}}\n",
                       logits.activated(), *top_k_, logits.axis);
  }

  /// As `post_process_object_detection` of transformers does, short of its threshold.
  std::string giving_boxes(const Enclosed& model, const Logits& logits, const RawImages* raw) const {
    if (!raw || raw->is_cropped) {
      throw Error("the model's boxes are shares of the image, whose size only an uncropped `preprocess` knows",
                  "put `preprocess` before this stage, with no `crop`");
    }
    const auto queries = model.output("pred_boxes", "output").size(1);
    auto text = std::format(R"(  centres, extents = outputs["pred_boxes"][..., :2], outputs["pred_boxes"][..., 2:]
  height, width = {}, {}
  boxes = torch.cat([centres - 0.5 * extents, centres + 0.5 * extents], -1) * torch.tensor([width, height, width, height]).to(centres)
)",
                            raw->side('H'), raw->side('W'));
    constexpr auto picking = "  boxes = boxes.gather(1, chosen.unsqueeze(-1).expand(-1, -1, 4))\n";
    if (logits.activation == "softmax") {
      require_among(queries);
      text += std::format("  scores, labels = {}[..., :-1].max(-1)\n", logits.activated());
      if (top_k_)
        text += std::format("  scores, chosen = scores.topk({}, 1)\n  labels = labels.gather(1, chosen)\n{}", *top_k_,
                            picking);
    } else {
      require_among(queries * logits.classes);
      text += std::format(R"(  scores, places = {0}.flatten(1).topk({1}, 1)
  chosen, labels = torch.div(places, {2}, rounding_mode="floor"), places % {2}
{3})",
                          logits.activated(), top_k_.value_or(usual_count(queries, logits.classes)), logits.classes,
                          picking);
    }
    return text + R"(  return {"boxes": boxes, "labels": labels, "scores": scores})";
  }

  std::optional<NameOrIndex> output_;
  std::optional<std::string> activation_;
  std::optional<std::int64_t> top_k_;
  std::string source_;
};

}  // namespace

KILN_PLUGIN(Postprocess, "postprocess")

}  // namespace kiln::images
