#include "selecting.hpp"

#include "rounding.hpp"

namespace kiln::save {

Selection Selecting::selection() const {
  if (!selection_) selection_ = selection_in(model_, entry_);
  return *selection_;
}

std::optional<Distance> Selecting::distance(const c10::IValue& outputs, const Example& example,
                                            const Transcribe& transcribe, Closeness closeness, double tolerance) const {
  const auto expected = model_.run(example);
  const auto by_value = measure_each_value(flatten(outputs), flatten(expected));
  if ((by_value.within(tolerance) && !finds_nothing(expected)) || selection() == Selection::None) return std::nullopt;
  if (!selects_rows() && measure(outputs, expected).within(tolerance)) return std::nullopt;

  auto transcript = transcribe();
  if (transcript) {
    transcript->outputs = outputs;
    return measure_following(*transcript, model_, example, selects_rows() ? closeness : Closeness::Overall);
  }
  if (!selects_rows()) return std::nullopt;
  return measure_matching_rows(flatten(outputs), flatten(expected));
}

bool Selecting::is_rounding(const Distance& distance, const Example& example) const {
  return is_rounding_of_decisions(distance, model_, example,
                                  selects_rows() ? Closeness::OfEachValue : Closeness::Overall);
}

}  // namespace kiln::save
