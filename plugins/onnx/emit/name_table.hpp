#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "emit/proto.hpp"

namespace kiln::onnx {

/// The names in a model, which differ across its subgraphs too, and the constants and weights that have one.
class NameTable {
 public:
  std::string unique(const std::string& wanted);
  void reserve(const std::string& name) { taken_.insert(name); }
  /// The name by which nodes refer to a value. A constant gets one on its first use.
  std::string name_for(const Value& value);

  /// A graph of the `Constant` nodes.
  const proto::GraphProto& constants() const { return constants_; }
  const std::vector<std::pair<std::string, Value>>& initializers() const { return initializers_; }

 private:
  std::string initializer_name(const Value& value);

  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
  proto::GraphProto constants_;
  std::vector<std::pair<std::string, Value>> initializers_;
  std::map<std::string, std::string> constant_names_;  ///< By the serialised tensor.
  std::map<std::pair<const void*, std::string>, std::string> initializer_names_;
};

}  // namespace kiln::onnx
