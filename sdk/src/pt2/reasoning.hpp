#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <string>

#include "pt2/formula.hpp"

namespace kiln::pt2 {

/// The values that an integer may have, both ends included.
struct Range {
  double least = -HUGE_VAL;
  double most = HUGE_VAL;
};

/// The variables that are known to be integers.
using Ranges = std::map<std::string, Range>;

/// What is left to check of a condition if its variables are in these ranges, and nothing if it then always holds.
///
/// Within the ranges, the result holds just where the condition does. Whatever cannot be proven is left.
std::optional<Formula> left_to_check(const Formula& condition, const Ranges& ranges);

/// Whether a comparison follows from the ranges together with one other comparison.
bool follows_from(const Formula& comparison, const Formula& known, const Ranges& ranges);

}  // namespace kiln::pt2
