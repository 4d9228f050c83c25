#pragma once

// The example calls on which a model is run and verified, made from a pipeline's inputs or a capture's.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <kiln/model/inputs.hpp>
#include <kiln/model/model.hpp>
#include <kiln/support/mapped_file.hpp>

namespace kiln {

/// One input by its dotted name. Its value may depend on the type of the argument that it binds to.
struct NamedInput {
  std::string name;
  std::function<c10::IValue(const c10::TypePtr&)> value;
};

/// Binds inputs to an entry point's arguments: by name when all names match, otherwise in order.
Example bind_inputs(const Model& model, const EntryPoint& entry, const std::vector<NamedInput>& inputs);

/// The calls on which an entry point is verified.
class Examples {
 public:
  /// Runs `source` to find sizes that it accepts. A dynamic axis that it has fixed is a VerificationError.
  /// The search for such axes in a trace is skipped if `are_axes_proven`.
  Examples(Model source, EntryPoint entry, const Inputs& inputs, std::uint64_t seed, const FileOpener& open,
           bool are_axes_proven = false);
  /// The same inputs with other dynamic axes. A new axis starts at the size that its dimension has in `original`.
  Examples(const Examples& original, const std::vector<InputShape>& shapes);
  ~Examples();
  Examples(const Examples&) = delete;
  Examples& operator=(const Examples&) = delete;

  /// At the example sizes first, then at second sizes.
  const std::vector<Example>& all() const { return examples_; }

  /// Calls at size 1, at much larger sizes and at any recorded size 0, as far as the source accepts them. Their values
  /// need not be like real ones, so they serve to find faults and not to measure drift.
  const std::vector<Example>& extremes() const;

  /// The first of those alone, if the inputs have another dynamic axis than that of their rows.
  std::optional<Example> long_row() const;

  /// The shapes of the inputs, in the pipeline's order.
  std::vector<InputShape> shapes() const;

  /// The first example, with generated values for each recorded sample that is one value throughout.
  Example without_dummies() const;

  /// The example sizes with other values. Nothing if the inputs have no other values to take.
  std::optional<Example> with_other_values() const;

  /// Whether an input is a tensor or a list, and not a single value such as a flag.
  bool has_rows(const std::string& input) const;
  /// The first example with these values for some of its inputs. A tensor takes its input's type.
  Example with_values(const std::vector<NamedInput>& values) const;

 private:
  using Sizes = std::map<std::string, std::int64_t>;
  class Source;
  enum class Fill : std::uint8_t;

  void make_all();
  void make_calls();
  void find_id_tables();
  void add_first();
  bool varies(Fill fill) const;
  Example make(const Sizes& sizes, Fill fill) const;
  std::optional<Example> accepted(const Sizes& sizes, Fill fill) const;
  std::pair<Names, Names> axes_of_rows_and_others() const;
  std::optional<Example> one_row(const Names& rows, const Names& others) const;
  std::optional<Example> extreme(const Names& ones, const Names& grown, double budget) const;
  double largest_input(const Sizes& sizes) const;
  Sizes captured_sizes() const;
  [[noreturn]] void blame_rejected_example(const std::string& cause) const;
  void add_second_sizes();
  Example second_size_of(const std::string& axis, const std::vector<std::int64_t>& candidates) const;
  void refuse_baked_sizes() const;
  std::string describe_axis(const std::string& axis) const;

  Model source_;
  EntryPoint entry_;
  std::vector<Source> inputs_;
  std::map<std::string, AxisSpec> axes_;
  bool are_axes_proven_ = false;
  Sizes sizes_;
  std::vector<Example> examples_;
  mutable std::optional<std::vector<Example>> extremes_;
  mutable std::optional<Example> long_row_;
};

}  // namespace kiln
