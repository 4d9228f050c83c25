#pragma once

// How a TorchScript module computes with an encoded weight.

#include <cstdint>
#include <map>
#include <string>

#include <kiln/graph.hpp>

namespace kiln::graph {

/// What a module is made for. One that is only saved can put off the work that a run needs, such as packing weights.
enum class Purpose : std::uint8_t { Running, Saving };

/// What a module holds for its kernels, by dotted names. `insert_attribute` reads one in a graph.
using Attributes = std::map<std::string, c10::IValue>;

/// A `kiln::Encoding` derives from this too if a TorchScript file is to hold its parts, and not the decoded values.
class Encoding {
 public:
  virtual ~Encoding() = default;

  /// Replaces the operators that use weights of this encoding by kernels, and adds what those read to `attributes`. It
  /// is called once for each method and each name of an encoding. The model itself then computes with those kernels.
  virtual void insert_kernels(Graph& /*graph*/, const Model& /*model*/, Purpose /*purpose*/,
                              Attributes& /*attributes*/) const {}

  /// Inserts what `decode` computes, for the uses that no kernel has taken. Null leaves those to the decoded values.
  virtual Value* insert_decoded(Graph& /*graph*/, const std::map<std::string, Value*>& /*parts*/,
                                at::IntArrayRef /*shape*/) const {
    return nullptr;
  }
};

}  // namespace kiln::graph
