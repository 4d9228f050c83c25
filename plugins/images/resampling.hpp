#pragma once

// The TorchScript that resizes and crops bytes.

#include <string>

#include "settings.hpp"

namespace kiln::images {

/// The source of two methods, with those that they call.
///
/// `_placing(height, width)` gives the size that an image is resized to, and the row and column where its crop starts.
/// `_framed(images)` takes bytes as [batch, height, width, channels], and gives them resized and cropped, with the
/// channels second. It computes in integers, as the libraries do, so that every runtime gives the very same bytes.
std::string framing_methods(const Steps& steps);

}  // namespace kiln::images
