#pragma once

#include <string>
#include <vector>

#include "config/plan.hpp"

namespace kiln {

/// The extensions that a stage's table chooses, such as the format of `save`.
struct Extensions {
  struct One {
    Chosen<Configurable> chosen;
    std::string chosen_by;  ///< The option at which its mistakes are shown.
  };
  std::vector<One> all;
  bool is_complete = true;  ///< Whether every choice could be made.
  Names foreign_keys;       ///< The table's keys that only other extensions take. Any that is a mistake was reported.
};

/// Makes the stage's choices, and adds the options of what is chosen to its declaration. The choices of a stage that
/// is disabled may stay open.
Extensions choose_extensions(const Setting& table, const Step& step, bool is_enabled, Diagnostics& diagnostics);

/// Every installed extension that a choice may fall on, and that can be loaded.
std::vector<Chosen<Configurable>> alternatives(const Choice& choice);

}  // namespace kiln
