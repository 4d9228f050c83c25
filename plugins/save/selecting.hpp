#pragma once

#include <optional>

#include <kiln/kiln.hpp>

namespace kiln::save {

/// Compares outputs with those of a model whose rows may depend on near ties. It looks at the model's graph only once
/// a plain comparison has left something open.
class Selecting {
 public:
  /// Gives the transcript of the run that the outputs came from, if there is one.
  using Transcribe = std::function<std::optional<Transcript>()>;

  Selecting(Model model, EntryPoint entry) : model_(std::move(model)), entry_(std::move(entry)) {}

  bool selects_rows() const { return selection() == Selection::Rows; }

  /// The distance that replaces a plain one. Nothing if the plain one holds.
  std::optional<Distance> distance(const c10::IValue& outputs, const Example& example, const Transcribe& transcribe,
                                   Closeness closeness, double tolerance) const;

  /// Whether that distance is within the model's own rounding.
  bool is_rounding(const Distance& distance, const Example& example) const;

 private:
  Selection selection() const;

  Model model_;
  EntryPoint entry_;
  mutable std::optional<Selection> selection_;
};

}  // namespace kiln::save
