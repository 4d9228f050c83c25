#include <format>

#include <kiln/format/format.hpp>

#include "model/records.hpp"

namespace kiln {

NamedTensors state_dict(const Model& model) {
  for (const auto& weight : model.weights()) {
    if (!weight.encoded) continue;
    throw Error(std::format("`{}` is encoded as {}, and a plain state_dict cannot hold that", weight.name,
                            weight.encoded->encoding->name()),
                "save it before the stage that encodes it, or save \"torchscript\" or \"onnx\"");
  }
  return decoded_state_dict(model);
}

NamedTensors decoded_state_dict(const Model& model) {
  NamedTensors tensors;
  for (const auto& weight : plain_weights(model)) {
    if (weight.is_persistent) tensors.emplace_back(weight.name, weight.value);
  }
  for (const auto& weight : model.weights()) {
    if (weight.encoded && weight.is_persistent) tensors.emplace_back(weight.name, weight.effective());
  }
  return tensors;
}

}  // namespace kiln
