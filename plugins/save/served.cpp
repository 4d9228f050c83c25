#include "served.hpp"

#include <algorithm>
#include <format>

namespace kiln::save {

std::vector<Served> served_by(const Chosen<Format>& format, const Context& context) {
  std::vector<Served> served;
  Names names;
  for (const auto& entry : format->entry_points(context))
    names.push_back(served.emplace_back(Served{context.for_entry_point(entry)}).name());
  if (served.empty()) throw Error(std::format("the format `{}` finds no entry point in the model", format.name));

  for (const auto& check : context.checks()) {
    const auto entry = check.entry.value_or(context.entry_point());
    const auto name = child_name(entry.layer, entry.method);
    const auto own = std::ranges::find(served, name, &Served::name);
    if (own == served.end() && !check.suits_any_call) {
      throw Error(std::format("an earlier gate is for `{}`, but the artifact serves only {}", name, list_names(names)),
                  "have the format serve that call too, or choose one of those with `method_name`");
    }
    (own == served.end() ? served.front() : *own).checks.push_back(check);
  }
  return served;
}

}  // namespace kiln::save
