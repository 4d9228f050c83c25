#pragma once

#include <map>
#include <optional>
#include <string>

#include <kiln/files/datum.hpp>

#include "files/strict_json.hpp"
#include "files/zip.hpp"

/// Imports the archives that torch.export.save writes.
namespace kiln::pt2 {

using json = StrictJson;

/// An empty entry in a .pt2 whose sample inputs kiln has replaced by zeros.
inline constexpr const char* blank_samples_mark = ".data/kiln-blank-samples";

/// A parameter, buffer or constant.
struct LiftedTensor {
  std::string value;  ///< The input of the graph that stands for it, if one does.
  std::string name;
  std::string kind;
  bool is_persistent = true;
  bool requires_grad = false;
  at::Tensor tensor;  ///< A meta tensor if it was captured without data.

  bool is_weight() const { return kind == "parameter" || kind == "buffer"; }
};

/// The content of a .pt2, whichever release laid it out.
struct Program {
  explicit Program(const Bytes& file);

  const json& graph() const { return model.at("graph_module").at("graph"); }
  const json& input_specs() const { return model.at("graph_module").at("signature").at("input_specs"); }
  const json& output_specs() const { return model.at("graph_module").at("signature").at("output_specs"); }

  ZipArchive archive;
  json model;
  std::vector<LiftedTensor> lifted;
  /// A torch.save of `(args, kwargs)`, or nothing.
  Bytes sample_inputs;
};

/// The schema's unions are objects with one key.
const std::string& tag_of(const json& value);
const json& content_of(const json& value);

/// The graph value that an argument refers to, if it is not a literal.
std::optional<std::string> value_name(const json& argument);

/// A literal argument. Nothing if it refers to graph values or is a subgraph.
std::optional<c10::IValue> literal_value(const json& argument);

at::ScalarType dtype_of(const json& code);

/// A size at capture.
std::int64_t size_hint(const json& size);

/// A size as a function of at most one symbol, if it is one of the form `a * s + b`.
std::optional<Dimension> affine_size(const json& size);

/// One layer on the Python stack of a node.
struct LayerCall {
  std::string id;  ///< Differs between calls of one layer.
  std::string layer;
  std::string type;
};
/// Outermost first.
std::vector<LayerCall> layer_calls(const json& node);

}  // namespace kiln::pt2
