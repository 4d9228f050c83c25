#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "emit/model_graph.hpp"

namespace kiln::onnx {

/// Why the ONNX library's checker rejects the model, if it does.
std::optional<std::string> checker_objection(const ModelGraph& graph);

struct WriteOptions {
  std::map<std::string, std::string> metadata;
  bool has_external_data = false;  ///< Even if the weights would fit the file.
  Names exposed;                   ///< Computed values that the file gives after its outputs.
  std::set<std::string> tapped;    ///< Computed values, in any branch or loop, that `Session::take_tapped` is to show.
};

/// Weights that would take the file past protobuf's limit go beside it, in a file named by its content.
void write_model(const ModelGraph& graph, const std::filesystem::path& path, const WriteOptions& options);

}  // namespace kiln::onnx
