#pragma once

// Spreading work on many weights over the cores.

#include <cstddef>
#include <functional>

namespace kiln {

/// Calls `task` with each index below `count`, on all of LibTorch's threads. It suits many tensors better than
/// operators that each split one. If some throw, it throws for the lowest index, as a plain loop would.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& task);

}  // namespace kiln
