#pragma once

#include <string>

#include "config/plan.hpp"

namespace kiln {

// What `kiln stages`, `kiln stages NAME`, `kiln stages --markdown` and `kiln check` print.
std::string list_stages();
std::string describe_stage(const std::string& name);
std::string stage_reference();
std::string describe_plan(const Plan& plan);

}  // namespace kiln
