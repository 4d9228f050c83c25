#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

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

/// The size of one dimension: `scale * axis + offset`, or just `offset` where there is no axis.
struct Dimension {
  std::string axis;
  std::int64_t scale = 1;
  std::int64_t offset = 0;
};

/// "[batch, 3]"
std::string format_shape(const std::vector<Dimension>& shape);

/// The elements of a shape, as a float, which cannot overflow. An axis that is not given, or is empty, counts as 1.
double most_elements(const std::vector<Dimension>& shape, const std::map<std::string, std::int64_t>& axes);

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
};

/// What a pipeline says about example inputs.
struct Inputs {
  std::vector<InputSpec> specs;
  std::map<std::string, AxisSpec> axes;
};

/// The values that an input's `dtype` may have.
Names input_dtypes();

}  // namespace kiln
