// A library of custom operators, for `op_libraries`.
#include <ATen/ATen.h>
#include <torch/library.h>

TORCH_LIBRARY(kiln_test, library) {
  library.def("shifted_square(Tensor x, float shift) -> Tensor",
              [](const at::Tensor& x, double shift) { return (x + shift).square(); });
}
