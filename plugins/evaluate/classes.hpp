#pragma once

#include <cstdint>
#include <map>

#include <kiln/kiln.hpp>

namespace kiln::evaluate {

/// Scores for each class along the last dimension, beside the labels that count, one for each row.
struct Labelled {
  /// Reads labels as indices or one-hot rows, and finds the dimension of the classes. Negative labels are left out.
  Labelled(const at::Tensor& outputs, const at::Tensor& targets);

  at::Tensor scores;  ///< One column for a binary score, or for classes that the model has already chosen.
  at::Tensor labels;
};

/// How often each label met each prediction.
class Confusion {
 public:
  struct Counts {
    double hits = 0;
    double labelled = 0;
    double predicted = 0;
  };

  void add(const Labelled& batch);
  /// For each class that is labelled or predicted.
  std::map<std::int64_t, Counts> classes() const;

 private:
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> pairs_;
  bool has_logits_ = false;
};

}  // namespace kiln::evaluate
