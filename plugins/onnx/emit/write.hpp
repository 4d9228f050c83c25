#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "emit/model_graph.hpp"

namespace kiln::onnx {

/// Why the ONNX library's checker rejects the model, if it does.
std::optional<std::string> checker_objection(const ModelGraph& graph);

/// Weights that would take the file past protobuf's limit go beside it, in a file named by its content. The file gives
/// the computed values in `exposed` after its outputs.
void write_model(const ModelGraph& graph, const std::filesystem::path& path,
                 const std::map<std::string, std::string>& metadata, const Names& exposed = {});

}  // namespace kiln::onnx
