#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <kiln/model/model.hpp>

namespace kiln {

struct BakedSize {
  std::string axis;
  std::string evidence;
};

/// Finds where a trace holds an axis's captured size as a constant, and so runs at other sizes but gives wrong results.
/// No comparison can show that, since the trace is the reference too.
std::optional<BakedSize> find_baked_size(const Model& traced, const std::vector<Example>& examples,
                                         const std::map<std::string, std::int64_t>& captured);

}  // namespace kiln
