#pragma once

// How a TorchScript module computes with an encoded weight.

#include <cstdint>
#include <map>
#include <string>

#include <kiln/graph/nodes.hpp>
#include <kiln/model/model.hpp>

namespace kiln::graph {

/// What a module is made for. One that is only saved can put off the work that a run needs, such as packing weights.
enum class Purpose : std::uint8_t { Running, Saving };

/// What a module holds for its kernels, by dotted names. `insert_attribute` reads one in a graph.
using Attributes = std::map<std::string, c10::IValue>;

/// A `kiln::Encoding` derives from this too if a TorchScript file is to hold its parts, and not the decoded values.
class Encoding {
 public:
  virtual ~Encoding() = default;

  /// Inserts what `decode` computes, from the parts as the module holds them.
  virtual Value* insert_decoded(Graph& graph, const std::map<std::string, Value*>& parts,
                                at::IntArrayRef shape) const = 0;
};

/// A `kiln::Encoding` derives from this too if LibTorch is to compute with its parts, in kernels that may round more
/// than the weight. The model itself then runs with those kernels.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// Replaces the operators that use weights of this encoding by kernels, and adds what those read to `attributes`. It
  /// is called once for each method and each name of an encoding.
  virtual void insert_kernels(Graph& graph, const Model& model, Purpose purpose, Attributes& attributes) const = 0;
};

}  // namespace kiln::graph
