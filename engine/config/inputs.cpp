#include "config/inputs.hpp"

#include <algorithm>
#include <cmath>
#include <format>

#include <kiln/limits.hpp>

namespace kiln {
namespace {

using Kind = Setting::Kind;

bool is_sum_of_names(const std::string& text) {
  const auto terms = axes_of({text});
  const auto is_name = [](const std::string& term) {
    return term.find_first_not_of("-0123456789") != std::string::npos;
  };
  return std::ssize(terms) == std::ranges::count(text, '+') + 1 && std::ranges::all_of(terms, is_name);
}

std::vector<Dimension> read_shape(const Setting& shape, Diagnostics& diagnostics) {
  constexpr auto example = "write sizes and the names of dynamic axes, as in [\"batch\", 3, 224, 224]";
  if (shape.kind != Kind::List && !shape.has_fault()) diagnostics.add(shape.span, "`shape` must be a list", example);
  std::vector<Dimension> sizes;
  for (const auto& item : shape.members) {
    const auto* size = item.as<std::int64_t>();
    const auto* axis = item.as<std::string>();
    if (size && *size >= 0) {
      sizes.push_back({.offset = *size});
    } else if (axis && is_sum_of_names(*axis)) {
      sizes.push_back({.axis = join(axes_of({*axis}), " + ")});
    } else if (!item.has_fault()) {
      diagnostics.add(item.span, std::format("{} is no size", to_string(item.literal())), example);
    }
  }
  return sizes;
}

std::optional<std::pair<double, double>> read_range(const Setting& range, bool of_integers, Diagnostics& diagnostics) {
  std::vector<double> ends;
  for (const auto& end : range.members) {
    if (const auto* integer = end.as<std::int64_t>()) ends.push_back(static_cast<double>(*integer));
    if (const auto* real = end.as<double>(); real && std::isfinite(*real) && !of_integers) ends.push_back(*real);
  }
  if (range.kind == Kind::List && range.members.size() == 2 && ends.size() == 2 && ends[0] < ends[1])
    return std::pair(ends[0], ends[1]);
  if (!range.has_fault()) {
    diagnostics.add(range.span,
                    std::format("`range` must be two {}, the lower first", of_integers ? "integers" : "numbers"),
                    "the upper end is excluded, so [0, 2] gives 0 and 1");
  }
  return std::nullopt;
}

InputSpec read_input(const Setting& table, OptionReader& reader) {
  InputSpec spec;
  Declaration keys;
  keys.option("name", spec.name, "The argument that it is for.").required();
  keys.option("dtype", spec.dtype, "").choices(input_dtypes());
  keys.option("file", spec.file, "").reads();
  keys.option("key", spec.key, "");
  reader.read(table, keys, "an input", {"shape", "range", "value"});

  auto& diagnostics = reader.diagnostics();
  const bool of_integers = spec.dtype && spec.dtype->find("int") != std::string::npos;
  if (const auto* shape = table.find("shape")) spec.shape = read_shape(*shape, diagnostics);
  if (spec.shape && !table.find("file") && most_elements(*spec.shape, {}) > limits::generated_elements) {
    diagnostics.add(table.find("shape")->span,
                    std::format("kiln generates inputs of at most {} elements", limits::generated_elements),
                    "choose smaller sizes, or give a `file`");
  }
  if (const auto* range = table.find("range")) spec.range = read_range(*range, of_integers, diagnostics);
  if (const auto* value = table.find("value")) spec.value = value->literal();

  for (const auto& [first, second] : {std::pair{"file", "value"}, {"file", "range"}, {"value", "range"}}) {
    if (!table.find(first) || !table.find(second)) continue;
    diagnostics.add(table.find(second)->key_span, std::format("an input cannot have both `{}` and `{}`", first, second),
                    "remove one of them");
  }
  if (table.find("key") && !table.find("file"))
    diagnostics.add(table.find("key")->key_span, "`key` names an entry of a `file`", "add the `file`");
  return spec;
}

std::optional<AxisSpec> read_axis(const Setting& axis, Diagnostics& diagnostics) {
  std::vector<std::int64_t> sizes;
  for (const auto& item : axis.kind == Kind::List ? axis.members : std::vector{axis}) {
    sizes.push_back(item.as<std::int64_t>() ? *item.as<std::int64_t>() : -1);
  }
  const bool is_pair = sizes.size() == 2 && sizes[0] != sizes[1];
  if ((sizes.size() == 1 || is_pair) && std::ranges::min(sizes) >= 0)
    return AxisSpec{sizes[0], is_pair ? std::optional(sizes[1]) : std::nullopt};
  if (!axis.has_fault()) {
    diagnostics.add(axis.span, std::format("the axis `{}` must have one size, or two that differ", axis.key),
                    "write 2, or [2, 5]");
  }
  return std::nullopt;
}

std::vector<InputSpec> read_specs(const std::vector<const Setting*>& tables, OptionReader& reader) {
  std::vector<InputSpec> specs;
  for (const Setting* table : tables) {
    auto spec = read_input(*table, reader);
    for (const auto& other : specs) {
      if (spec.name.empty() || other.name.empty() ||
          (!is_within(spec.name, other.name) && !is_within(other.name, spec.name)))
        continue;
      reader.diagnostics().add(table->find("name")->span, std::format("there is already an input `{}`", other.name),
                               "choose another name");
    }
    specs.push_back(std::move(spec));
  }
  return specs;
}

/// Lists of text that are as long as the first are a batch, which verification tries at a second size too.
void mark_batches_of_text(std::vector<InputSpec>& specs) {
  std::optional<std::size_t> rows;
  for (auto& spec : specs) {
    const auto* list = spec.value && !spec.shape ? spec.value->as<Literal::List>() : nullptr;
    if (!list || list->empty() || rows.value_or(list->size()) != list->size()) continue;
    const auto* tokens = list->front().as<Literal::List>();
    if (!rows && !(tokens && !tokens->empty() ? tokens->front() : list->front()).as<std::string>()) continue;
    rows = list->size();
    spec.shape = {{.axis = "batch"}};
  }
}

}  // namespace

Inputs read_stage_inputs(const Setting& stage, const std::string& key, OptionReader& reader) {
  const Setting& option = *stage.find(key);
  Inputs inputs;
  if (option.kind == Kind::Table) {
    for (const auto& member : option.members) inputs.specs.push_back({.name = member.key, .value = member.literal()});
  } else {
    inputs.specs = read_specs(reader.tables(stage, key, "stage." + key), reader);
  }
  mark_batches_of_text(inputs.specs);
  return inputs;
}

Inputs read_inputs(const Setting& document, OptionReader& reader) {
  Inputs inputs{read_specs(reader.tables(document, "input", "input"), reader)};
  const Setting* axes = document.find("axes");
  if (!axes || axes->kind != Kind::Table) return inputs;
  for (const auto& axis : axes->members) {
    if (const auto spec = read_axis(axis, reader.diagnostics())) inputs.axes[axis.key] = *spec;
  }
  return inputs;
}

Names axes_named_in(const std::vector<InputSpec>& specs) {
  Names names;
  for (const auto& spec : specs) {
    for (const auto& size : spec.shape.value_or(std::vector<Dimension>())) {
      std::ranges::copy_if(axes_of(size), std::back_inserter(names),
                           [&](const auto& axis) { return std::ranges::count(names, axis) == 0; });
    }
  }
  return names;
}

void review_axes(const Setting& document, const std::vector<Inputs>& of_wrappers, Inputs& inputs,
                 Diagnostics& diagnostics) {
  const Setting* axes = document.find("axes");
  if (!axes || axes->kind != Kind::Table) return;
  // If the pipeline leaves axes to a file, that has not been opened yet.
  const auto names_its_axes = [](const Inputs& each) {
    return states_all_shapes(each) || !axes_named_in(each.specs).empty();
  };
  const bool are_all_named = names_its_axes(inputs) && std::ranges::all_of(of_wrappers, names_its_axes);
  auto specs = inputs.specs;
  for (const auto& each : of_wrappers) specs.insert(specs.end(), each.specs.begin(), each.specs.end());
  const auto named = axes_named_in(specs);
  for (const auto& axis : axes->members) {
    if (!are_all_named || std::ranges::count(named, axis.key) > 0) continue;
    diagnostics.add(axis.key_span, std::format("no input has an axis `{}`", axis.key),
                    named.empty() ? "name it in the `shape` of an input" : suggest(axis.key, named));
  }
  for (auto& [name, spec] : inputs.axes) spec.may_be_absent = !of_wrappers.empty();
}

}  // namespace kiln
