#pragma once

#include <kiln/kiln.hpp>

#include "predecessor.hpp"

namespace kiln::save {

/// A VerificationError if the inputs or outputs of `staged` differ in name, type or shape from those of `published`.
/// For files that hold only weights, the weights are compared so.
void require_compatible(Context& context, const Format& format, const SaveOptions& options, Published& predecessor,
                        const std::filesystem::path& staged);

}  // namespace kiln::save
