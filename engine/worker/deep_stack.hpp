#pragma once

#include <functional>

namespace kiln {

/// Does work on a stack that is deep enough for any model. Only the pages that it touches cost memory.
///
/// LibTorch's interpreter, printer and parser each recurse along a chain of operators, as some lowerings do.
void on_deep_stack(std::function<void()> work);

}  // namespace kiln
