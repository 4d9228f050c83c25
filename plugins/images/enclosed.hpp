#pragma once

// What a stage must know of the model to write TorchScript around it.

#include <memory>
#include <string>

#include <kiln/kiln.hpp>

namespace kiln::images {

/// The call that the stages so far have chosen, as the layer `model` of a new one.
class Enclosed {
 public:
  explicit Enclosed(const Context& context);

  const Examples& examples() const { return own_->examples(); }
  const Example& example() const { return examples().all().front(); }
  /// Its arguments that the examples give, in the order of its signature.
  const std::vector<c10::Argument>& arguments() const { return arguments_; }

  bool selects_rows() const { return selection_in(own_->reference(), own_->entry_point()) == Selection::Rows; }

  /// The names of its outputs, as a pipeline spells them.
  Names output_names() const;
  bool has_output(const std::string& name) const;
  /// An output for the first example. Throws, naming the option, if there is no such tensor.
  at::Tensor output(const std::string& name, const std::string& option) const;
  /// TorchScript for that output, given the variable that holds them all.
  std::string output_in(const std::string& variable, const std::string& name) const;

 private:
  std::unique_ptr<Context> own_;
  std::vector<c10::Argument> arguments_;
  c10::IValue outputs_;
};

}  // namespace kiln::images
