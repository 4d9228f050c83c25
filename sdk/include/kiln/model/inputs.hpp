#pragma once

// The call that is exported, and what a pipeline says of its inputs.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <kiln/support/dimension.hpp>
#include <kiln/support/literal.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

/// The call that is exported. It belongs to the plan, so stages before the one that declares it run it too.
struct EntryPoint {
  std::string layer;  ///< Empty for the whole model.
  std::string method = "forward";
  Names inputs;  ///< The pipeline's inputs that it takes; empty for all.
  Literal::Table fixed_arguments;

  bool operator==(const EntryPoint&) const = default;
};

/// One `[[input]]` of a pipeline.
struct InputSpec {
  std::string name;
  std::optional<std::vector<Dimension>> shape;
  std::optional<std::string> dtype;
  std::optional<std::pair<double, double>> range;
  std::optional<std::filesystem::path> file;
  std::optional<std::string> key;
  std::optional<Literal> value;
};

/// One entry of `[axes]`.
struct AxisSpec {
  std::int64_t example = 0;
  std::optional<std::int64_t> second;
  bool may_be_absent = false;  ///< As where it may be an axis of a wrapper's inputs, or only of the model's within.
};

/// What a pipeline says about example inputs.
struct Inputs {
  std::vector<InputSpec> specs;
  std::map<std::string, AxisSpec> axes;
};

/// Whether the pipeline names every axis itself. If not, the model file names some.
inline bool states_all_shapes(const Inputs& inputs) {
  return !inputs.specs.empty() &&
         std::ranges::all_of(inputs.specs, [](const auto& spec) { return spec.shape || spec.value; });
}

/// An input's shape, in terms of the dynamic axes.
struct InputShape {
  std::string name;
  std::vector<Dimension> shape;
};

/// The values that an input's `dtype` may have.
Names input_dtypes();

}  // namespace kiln
