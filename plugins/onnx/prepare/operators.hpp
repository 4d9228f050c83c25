#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include <kiln/graph.hpp>
#include <kiln/onnx/call.hpp>

#include "prepare/terms.hpp"

namespace kiln::onnx {

/// An operator that has no lowering.
class Missing : public Unsupported {
 public:
  Missing() : Unsupported("it has no ONNX lowering") {}
};

/// A node's operator in the form that writes to nothing: `add` for `add_` and for `add.out`.
class Functional {
 public:
  explicit Functional(graph::Node* node);

  /// The positions of the arguments that the node itself writes its results to.
  const std::vector<std::size_t>& written() const { return written_; }
  /// Whether its results share the memory of its first argument.
  bool is_view() const;
  std::string_view name() const { return std::string_view(name_).substr(name_.find("::") + 2); }
  bool has_lowering(const Table& table) const;

  /// Folds the operator where its arguments are constants, and lowers it otherwise.
  IValues compute(IValues arguments, const Table& table, const Call::Site& site, bool folds_tensors) const;
  /// Lowers it under one of kiln's own overloads.
  IValues lower(const IValues& arguments, const Lowering* lowering, const Call::Site& site) const;

 private:
  const Lowering* find_lowering(const IValues& arguments, const Table& table) const;
  std::optional<IValues> fold(const IValues& arguments, bool has_lowering, bool folds_tensors) const;

  graph::Node* node_;
  const c10::FunctionSchema* schema_;
  std::shared_ptr<torch::jit::Operator> other_;  ///< Null if it is the node's own operator, or if LibTorch has none.
  std::string name_;
  std::string overload_;
  std::vector<std::size_t> written_;
};

IValues unknown_results(const graph::Node* node);

/// Runs a node's own operator in LibTorch.
IValues run_natively(graph::Node* node, IValues arguments);

}  // namespace kiln::onnx
