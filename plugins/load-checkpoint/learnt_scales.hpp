#pragma once

#include <string>

#include <kiln/stage/context.hpp>

namespace kiln::load_checkpoint {

/// Does what `torch.ao.quantization.convert` does, by the `quantization` of a capture's record, if it has one. The
/// model then has the weights and observers of quantization-aware training, and the graph of the converted model.
void convert_to_int8(Model& model, const std::string& rules, const Context& context);

}  // namespace kiln::load_checkpoint
