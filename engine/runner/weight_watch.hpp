#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include <kiln/model/model.hpp>

namespace kiln {

/// Notices a write into the tensors of a model, which all of its copies share, by LibTorch's count of such writes.
class WeightWatch {
 public:
  explicit WeightWatch(const std::optional<Model>& model) {
    if (!model) return;
    for (const auto& weight : model->weights()) {
      if (!weight.value.is_inference()) seen_.push_back({weight.name, weight.value, weight.value._version()});
    }
  }

  /// The name of a weight that has been written into since.
  std::optional<std::string> written() const {
    const auto found =
        std::ranges::find_if(seen_, [](const Seen& each) { return each.tensor._version() != each.version; });
    return found == seen_.end() ? std::nullopt : std::optional(found->name);
  }

 private:
  struct Seen {
    std::string name;
    at::Tensor tensor;
    std::int64_t version = 0;
  };

  std::vector<Seen> seen_;
};

}  // namespace kiln
