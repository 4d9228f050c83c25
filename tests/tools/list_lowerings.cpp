// Prints the operators of each built-in ONNX lowering on a line.
#include <iostream>

#include <kiln/support/text.hpp>

#include "ops/families.hpp"

int main() try {
  kiln::onnx::Table table;
  kiln::onnx::add_families(table);
  for (const auto& entry : table.entries()) std::cout << kiln::join(entry.operators, " ") << '\n';
} catch (...) {
  return 1;
}
