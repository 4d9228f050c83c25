#pragma once

#include "emit/model_graph.hpp"
#include "emit/proto.hpp"

namespace kiln::onnx {

/// The whole model but for its initializers, which are not to be copied.
proto::ModelProto without_weights(const ModelGraph& graph);

}  // namespace kiln::onnx
