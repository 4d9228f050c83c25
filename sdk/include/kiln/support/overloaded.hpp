#pragma once

// A helper for visiting variants.

namespace kiln {

/// Several lambdas as one visitor for std::visit.
template <class... Functions>
struct Overloaded : Functions... {
  using Functions::operator()...;
};

}  // namespace kiln
