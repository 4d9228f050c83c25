// Finds the boxes, scores and classes among the outputs that detectors have.
#include "detections.hpp"

#include <algorithm>
#include <format>

namespace kiln::evaluate {
namespace {

/// The rows of the first image, where each has this many dimensions.
at::Tensor of_first_image(const at::Tensor& output, std::int64_t row_rank) {
  return (output.dim() == row_rank + 2 ? output[0] : output).to(at::kDouble);
}

class DetectorOutputs {
 public:
  explicit DetectorOutputs(const c10::IValue& outputs) {
    for (const auto& [label, leaf] : flatten(outputs)) {
      if (!leaf.isTensor()) continue;
      names_.push_back(output_name(label));
      tensors_.push_back(leaf.toTensor());
    }
  }

  /// By its whole name or its last part. Undefined if there is none.
  at::Tensor operator[](const std::string& name) const {
    const auto found =
        std::ranges::find_if(names_, [&](const auto& each) { return each == name || leaf_name(each) == name; });
    return found == names_.end() ? at::Tensor() : tensors_[found - names_.begin()];
  }

  at::Tensor by_keys() const {
    const auto boxes = of_first_image((*this)["boxes"], 1);
    const auto scores = of_first_image((*this)["scores"], 0);
    const auto classes = of_first_image((*this)["labels"], 0);
    if (boxes.dim() != 2 || boxes.size(1) != 4 || scores.sizes() != boxes.sizes().slice(0, 1) ||
        classes.sizes() != scores.sizes())
      refuse();
    return at::column_stack({boxes, scores, classes});
  }

  /// As YOLO gives them.
  at::Tensor in_one(const std::optional<std::string>& chosen) const {
    const auto output = chosen ? (*this)[*chosen] : tensors_.size() == 1 ? tensors_.front() : at::Tensor();
    if (!output.defined()) refuse();
    const auto rows = of_first_image(output, 1);
    if (rows.dim() != 2 || rows.size(1) < 6 || !rows.select(1, 5).frac().eq(0).all().item<bool>()) refuse();
    return rows.narrow(1, 0, 6);
  }

  /// As DETR gives them, with its boxes as shares of the image.
  at::Tensor by_queries(const at::Tensor& objects, const std::string& activation) const {
    if (objects.size(1) <= annotation::ImageHeight || activation.empty()) {
      throw Error(
          "`pred_boxes` can be scored only with the size of each image, and a capture that records its activation",
          "capture the model from `hf:`, and prepare its data with `kiln data`");
    }
    const auto logits = (*this)["logits"][0].to(at::kFloat);
    // An image with no object has no size here, but all that is detected in it is wrong wherever it lies.
    const auto sides =
        objects.size(0) > 0 ? objects[0].narrow(0, annotation::ImageWidth, 2) : at::ones({2}, at::kDouble);
    const auto shares = of_first_image((*this)["pred_boxes"], 1);
    const auto centres = shares.narrow(1, 0, 2) * sides;
    const auto halves = shares.narrow(1, 2, 2) * sides / 2;
    const auto boxes = at::cat({centres - halves, centres + halves}, 1);
    if (activation == "softmax") {
      const auto [scores, classes] = logits.softmax(1).slice(1, 0, -1).max(1);
      return at::column_stack({boxes, scores, classes});
    }
    const auto count =
        std::clamp<std::int64_t>(100, logits.size(0), logits.numel());  // As many as `postprocess` keeps.
    const auto [scores, places] = logits.sigmoid().flatten().topk(count);
    return at::column_stack(
        {boxes.index_select(0, places.div(logits.size(1), "floor")), scores, places % logits.size(1)});
  }

 private:
  [[noreturn]] void refuse() const {
    throw Error(
        std::format("the model's outputs are {}, among which are no detections", list_names(names_)),
        "return `boxes`, `scores` and `labels`, or name in `output` one whose rows are the corners of a box, its "
        "score and its class");
  }

  Names names_;
  std::vector<at::Tensor> tensors_;
};

}  // namespace

void add_detections(Metric& metric, const c10::IValue& outputs, const at::Tensor& labels,
                    const std::optional<std::string>& chosen, const Context& context) {
  if (labels.dim() != 3 || labels.size(2) <= annotation::Height) {
    throw Error(std::format("the labels of one image are {}, and so are no boxes", describe(labels[0])),
                "prepare the data from COCO annotations, with `kiln data`");
  }
  const auto objects = labels[0].to(at::kDouble);
  const DetectorOutputs found(outputs);
  const auto has_all = [&](const Names& names) {
    return !chosen && std::ranges::all_of(names, [&](const auto& name) { return found[name].defined(); });
  };
  const auto* known = context.find(model_conventions);
  metric.add(has_all({"boxes", "scores", "labels"}) ? found.by_keys()
             : has_all({"logits", "pred_boxes"})    ? found.by_queries(objects, known ? known->activation : "")
                                                    : found.in_one(chosen),
             objects);
}

}  // namespace kiln::evaluate
