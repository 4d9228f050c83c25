#pragma once

#include <memory>
#include <vector>

#include <kiln/kiln.hpp>

namespace kiln::save {

/// One entry point of an artifact.
struct Served {
  std::unique_ptr<Context> context;
  std::vector<Check> checks;  ///< Those of the earlier stages that judge this call.

  std::string name() const { return child_name(context->entry_point().layer, context->entry_point().method); }
};

/// The entry points that a format serves, of which there is at least one. Throws if a check is for another call.
std::vector<Served> served_by(const Chosen<Format>& format, const Context& context);

}  // namespace kiln::save
