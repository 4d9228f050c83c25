#pragma once

// Operators that a plugin defines for the models that need them.

namespace kiln {

/// Defines some of PyTorch's custom operators for as long as it lives. Register one with KILN_OPERATORS.
///
/// kiln makes an instance once a model file uses an operator that nothing has defined. The constructor must leave out
/// those that are defined by then, since a pipeline's `op_libraries` come first.
class Operators {
 public:
  virtual ~Operators() = default;
};

/// Makes the installed instances that do not yet exist, and tells whether there were any.
bool define_installed_operators();
/// Destroys them, so that a library can define the same operators.
void withdraw_installed_operators();

}  // namespace kiln
