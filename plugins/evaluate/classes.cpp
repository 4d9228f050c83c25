#include "classes.hpp"

#include <format>

namespace kiln::evaluate {
namespace {

/// A single score above 0 and up to 0.5: positive as a logit, and negative as a probability. Only all the data tells.
constexpr std::int64_t undecided = -1;
/// What a row with NaN predicts.
constexpr std::int64_t no_class = -2;
/// What segmentation data gives to pixels that do not count.
constexpr std::int64_t void_label = 255;

at::Tensor classes_last(const at::Tensor& outputs, const at::Tensor& labels) {
  if (outputs.numel() == labels.numel()) return outputs.reshape({-1, 1});
  for (const std::int64_t dimension : {1, -1}) {
    const auto moved = outputs.dim() > 1 ? outputs.movedim(dimension, -1) : outputs.unsqueeze(0);
    if (moved.select(-1, 0).squeeze().sizes() == labels.squeeze().sizes()) return moved.reshape({-1, moved.size(-1)});
  }
  throw Error(std::format("outputs of {} do not go with labels of {}", describe(outputs), describe(labels)),
              "give one class for each prediction, or choose another `output`");
}

}  // namespace

Labelled::Labelled(const at::Tensor& outputs, const at::Tensor& targets) {
  const bool is_one_hot = outputs.is_floating_point() && outputs.dim() == 2 && outputs.size(1) > 1 &&
                          outputs.sizes() == targets.sizes() &&
                          targets.sum(1).to(at::kDouble).allclose(at::ones({1}, at::kDouble), 1e-3);
  const auto given = is_one_hot ? targets.to(at::kDouble).argmax(1) : targets;
  labels = given.flatten().to(at::kLong);
  if (!labels.to(given.scalar_type()).equal(given.flatten()))
    throw Error("the labels are not whole numbers", "number the classes, or use the metric \"mse\"");
  scores = classes_last(outputs, given);

  auto counts = labels >= 0;
  const auto classes = std::max<std::int64_t>(scores.size(1), 2);
  if (scores.is_floating_point() && classes <= void_label && given.dim() > 2) counts &= labels != void_label;
  scores = scores.index({counts});
  labels = labels.index({counts});
  if (scores.is_floating_point() && labels.ge(classes).any().item<bool>()) {
    throw Error(
        std::format("a label is {}, but the model scores {} classes", labels.max().item<std::int64_t>(), classes),
        "number the classes from 0");
  }
}

void Confusion::add(const Labelled& batch) {
  const auto& scores = batch.scores;
  auto predicted = scores.size(1) > 1 ? scores.argmax(1) : scores.flatten();
  if (predicted.is_floating_point()) {
    has_logits_ = has_logits_ || (predicted.lt(0) | predicted.gt(1)).any().item<bool>();
    predicted = at::where(predicted > 0.5, 1, at::where(predicted > 0, undecided, 0));
  }
  predicted = predicted.to(at::kLong).masked_fill(scores.isnan().any(1), no_class).contiguous();
  const auto* labels = batch.labels.const_data_ptr<std::int64_t>();
  const auto* predictions = predicted.const_data_ptr<std::int64_t>();
  for (std::int64_t row = 0, rows = predicted.numel(); row < rows; ++row) ++pairs_[{labels[row], predictions[row]}];
}

std::map<std::int64_t, Confusion::Counts> Confusion::classes() const {
  std::map<std::int64_t, Counts> found;
  for (const auto& [pair, whole_count] : pairs_) {
    const auto count = static_cast<double>(whole_count);
    const auto predicted = pair.second == undecided ? std::int64_t{has_logits_} : pair.second;
    found[pair.first].labelled += count;
    if (predicted != no_class) found[predicted].predicted += count;
    if (predicted == pair.first) found[predicted].hits += count;
  }
  return found;
}

}  // namespace kiln::evaluate
