#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <kiln/onnx/exported.hpp>

#include "dynamic_axes.hpp"
#include "emit/model_graph.hpp"
#include "prepare/evaluator.hpp"
#include "rewriting.hpp"

namespace kiln::onnx {

struct ExportOptions {
  std::int64_t opset = 18;
  Names input_names;
  Names output_names;
  std::optional<DynamicAxes> dynamic_axes;
  bool folds_constants = true;
  std::map<std::string, std::int64_t> custom_opsets;
  std::vector<std::filesystem::path> runtime_libraries;
  Names skipped_rewrites;
  bool has_external_data = false;
};

/// The context's model in ONNX, with what it takes to call that as the model is called.
struct Export final : Exported {
  Export(const Context& context, ExportOptions how);

  std::int64_t opset() const override { return options.opset; }
  Names input_names() const override;
  Names output_names() const override;
  std::map<std::string, std::int64_t> operators() const override { return model_graph->operators(); }
  void write(const std::filesystem::path& path, const Metadata& metadata) const override;
  const Graph& graph() const override { return *model_graph; }
  std::shared_ptr<const Exported> edited(const std::string& name,
                                         const std::function<void(Graph&)>& edit) const override;

  ExportOptions options;
  Model model;                     ///< As it was exported: traced, and with its operators numbered.
  std::optional<Model> unrounded;  ///< For `Artifact::unrounded_model`.
  Ports inputs;
  Ports outputs;
  IValue output_structure;
  std::shared_ptr<const Examples> examples;  ///< Null if the pipeline's examples fit the file.
  std::shared_ptr<graph::Graph> source;      ///< The matched tensors and the origins of nodes point into it.
  std::vector<MatchedTensor> matched_tensors;
  Translations translations;             ///< Of the nodes that take decisions.
  std::set<std::string> lowerings;       ///< The keys of those that were used.
  std::vector<AppliedRewrite> rewrites;  ///< With the edits of later stages.
  std::shared_ptr<const ModelGraph> model_graph;

 private:
  std::shared_ptr<ModelGraph> translate(const Context& context);
  /// Takes the graph as it will be written, if the ONNX checker does.
  void accept(std::shared_ptr<const ModelGraph> finished);
};

/// Those of the `onnx` stage's `other_methods`, by name. The context of another entry point has no `exported_model`.
using Exports = std::map<std::string, std::shared_ptr<const Export>>;
inline constexpr Slot<Exports> other_exports{"other onnx methods"};

}  // namespace kiln::onnx
