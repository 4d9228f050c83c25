#include <algorithm>
#include <format>
#include <set>

#include <kiln/data/outputs.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/tensors.hpp>

#include "data/baked_sizes.hpp"
#include "data/id_tables.hpp"
#include "data/input_source.hpp"

namespace kiln {
namespace {

constexpr std::int64_t default_size = 2;

/// The inputs that an entry point takes, in the order in which it picks them.
std::vector<InputSpec> picked(const std::vector<InputSpec>& specs, const Names& keys) {
  if (keys.empty()) return specs;
  std::vector<InputSpec> found;
  for (const auto& key : keys) {
    const auto before = found.size();
    std::ranges::copy_if(specs, std::back_inserter(found), [&](const auto& spec) { return is_within(spec.name, key); });
    if (found.size() == before) throw Error(std::format("`input_key` names `{}`, which is not an input", key));
  }
  return found;
}

/// The model file's own inputs stand in for those that the pipeline leaves out.
std::vector<InputSpec> completed(const Model& model, const EntryPoint& entry, const Inputs& inputs,
                                 const std::vector<RecordedInput>& recorded) {
  std::vector<InputSpec> defaults;
  for (const auto& input : recorded) {
    if (!find(entry.fixed_arguments, input.spec.name)) defaults.push_back({.name = input.spec.name});
  }
  if (inputs.specs.empty()) return picked(defaults, entry.inputs);
  auto specs = picked(inputs.specs, entry.inputs);
  const auto is_in = [](const auto& others) {
    return [&](const InputSpec& spec) { return std::ranges::count(others, spec.name, &InputSpec::name) > 0; };
  };
  if (model.capture() == Capture::Exported && std::ranges::all_of(specs, is_in(defaults))) {
    std::erase_if(defaults, is_in(specs));
    specs.insert(specs.end(), defaults.begin(), defaults.end());
  }
  return specs;
}

/// What the model file says of each input: by name where all names match, otherwise in order.
std::vector<const RecordedInput*> paired(const std::vector<InputSpec>& specs,
                                         const std::vector<RecordedInput>& recorded) {
  std::vector<const RecordedInput*> found;
  for (const auto& spec : specs) {
    const auto named = std::ranges::find(recorded, spec.name, [](const auto& input) { return input.spec.name; });
    if (named != recorded.end()) found.push_back(&*named);
  }
  if (found.size() == specs.size()) return found;
  found.assign(specs.size(), nullptr);
  // The members of a dictionary have no order to go by.
  const bool is_flat =
      std::ranges::none_of(specs, [](const auto& spec) { return spec.name.find('.') != std::string::npos; });
  for (std::size_t i = 0; is_flat && specs.size() == recorded.size() && i < specs.size(); ++i) found[i] = &recorded[i];
  return found;
}

std::optional<std::string> rejection(const Model& model, const Example& example) {
  try {
    model.run(example);
    return std::nullopt;
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    return explain(error);
  }
}

bool gives_nan(const Model& model, const Example& example) {
  return std::ranges::any_of(flatten(model.run(example)), [](const auto& leaf) {
    if (!leaf.second.isTensor()) return false;
    const at::Tensor& tensor = leaf.second.toTensor();
    return tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.is_floating_point() &&
           !all_finite(tensor) && tensor.isnan().any().item<bool>();
  });
}

VerificationError fixed_axis(const std::string& axis, const std::string& evidence) {
  return VerificationError(
      std::format("{} is dynamic in the pipeline, but the model file has fixed it: {}", axis, evidence),
      "capture the model again with that axis dynamic, give the axis a number in `shape`, or choose a "
      "second size that works in [axes]");
}

}  // namespace

Examples::Examples(Model source, EntryPoint entry, const Inputs& inputs, std::uint64_t seed, const FileOpener& open,
                   bool are_axes_proven)
    : source_(std::move(source)), entry_(std::move(entry)), axes_(inputs.axes), are_axes_proven_(are_axes_proven) {
  const auto recorded = source_.recorded_inputs(entry_);
  const auto specs = completed(source_, entry_, inputs, recorded);
  const auto records = paired(specs, recorded);
  for (std::size_t i = 0; i < specs.size(); ++i) inputs_.emplace_back(specs[i], records[i], seed * 1009 + i, open);

  for (const auto& input : inputs_) sizes_.merge(input.given_sizes());
  for (const auto& input : inputs_) {
    if (source_.capture() == Capture::Exported) sizes_.merge(input.captured_sizes());
  }
  Names names;
  for (const auto& input : inputs_) {
    for (const auto& size : input.shape()) {
      for (const auto& axis : axes_of(size)) {
        sizes_.emplace(axis, default_size);
        if (std::ranges::count(names, axis) == 0) names.push_back(axis);
      }
    }
  }
  for (const auto& [axis, spec] : inputs.axes) {
    if (sizes_.contains(axis)) {
      sizes_[axis] = spec.example;
    } else if (!spec.may_be_absent && !states_all_shapes(inputs)) {
      throw Error(
          std::format("[axes] sets `{}`, which the model file does not name; its axes are {}", axis, list_names(names)),
          "name the axes yourself, in the `shape` of an [[input]]");
    }
  }
  make_all();
}

Examples::Examples(const Examples& original, const std::vector<InputShape>& shapes)
    : source_(original.source_), entry_(original.entry_), inputs_(original.inputs_), axes_(original.axes_) {
  for (auto& input : inputs_) {
    const auto sizes = input.sizes_at(original.sizes_);
    const auto changed = std::ranges::find(shapes, input.name(), &InputShape::name);
    if (changed != shapes.end()) input.set_shape(changed->shape);
    sizes_.merge(input.axes_at(sizes));
  }
  // The terms of a sum may have no dimension to themselves.
  for (const auto& input : inputs_) {
    for (const auto& size : input.shape()) {
      for (const auto& axis : axes_of(size))
        sizes_.emplace(axis, original.sizes_.contains(axis) ? original.sizes_.at(axis) : default_size);
    }
  }
  make_all();
}

void Examples::make_all() {
  find_id_tables();
  make_calls();
  const auto has_nan = [&] {
    return std::ranges::any_of(examples_, [&](const Example& example) { return gives_nan(source_, example); });
  };
  if (!has_nan()) return;
  // NaN hides both a wrong file and drift. A logarithm or a root gives numbers for inputs between 0 and 1.
  const auto as_given = std::tuple(inputs_, examples_);
  for (auto& input : inputs_) input.use_fractions();
  try {
    make_calls();
    if (!has_nan()) return;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the model rejects such values
  }
  std::tie(inputs_, examples_) = as_given;
}

void Examples::make_calls() {
  add_first();
  if (!sizes_.empty()) {
    add_second_sizes();
  } else if (varies(Fill::VariedSamples)) {
    if (auto varied = make(sizes_, Fill::VariedSamples); !rejection(source_, varied)) examples_.push_back(varied);
  }
  if (source_.capture() == Capture::Traced && !are_axes_proven_) refuse_baked_sizes();
}

void Examples::find_id_tables() {
  if (std::ranges::none_of(inputs_, &Source::may_be_ids)) return;
  std::map<std::string, c10::IValue> values;
  std::vector<NamedInput> named;
  for (const auto& input : inputs_) {
    named.push_back({input.name(), [&](const c10::TypePtr& type) {
                       return values[input.name()] = input.make(sizes_, type, Fill::AsGiven);
                     }});
  }
  const auto example = bind_inputs(source_, entry_, named);
  for (auto& input : inputs_) {
    if (input.may_be_ids()) input.set_id_count(id_count(source_, example, values.at(input.name()).toTensor()));
  }
}

void Examples::add_first() {
  examples_ = {make(sizes_, Fill::AsGiven)};
  auto cause = rejection(source_, examples_.front());
  if (cause && std::ranges::any_of(inputs_, &Source::may_be_ids)) {
    // The model may bound its ids in a way that its tables do not show.
    for (auto& input : inputs_) input.set_id_count(std::nullopt);
    examples_ = {make(sizes_, Fill::AsGiven)};
    cause = rejection(source_, examples_.front());
  }
  if (cause) blame_rejected_example(*cause);
}

bool Examples::varies(Fill fill) const {
  return std::ranges::any_of(inputs_, [&](const Source& input) { return input.varies(fill); });
}

/// Varied values where the source takes them, and otherwise the given ones.
std::optional<Example> Examples::accepted(const Sizes& sizes, Fill fill) const {
  if (auto example = make(sizes, fill); !rejection(source_, example)) return example;
  return varies(fill) ? accepted(sizes, Fill::AsGiven) : std::nullopt;
}

Examples::~Examples() = default;

std::vector<InputShape> Examples::shapes() const {
  std::vector<InputShape> all;
  for (const auto& input : inputs_) all.push_back({input.name(), input.shape()});
  return all;
}

Example Examples::make(const Sizes& sizes, Fill fill) const {
  // Two sizes that start with other rows show, without a third run, that the inputs matter. Integers may be offsets.
  const bool adds_rows_first = std::ranges::all_of(inputs_, &Source::has_floating_data);
  std::vector<NamedInput> named;
  named.reserve(inputs_.size());
  for (const auto& input : inputs_) {
    named.push_back(
        {input.name(), [&](const c10::TypePtr& type) { return input.make(sizes, type, fill, adds_rows_first); }});
  }
  auto example = bind_inputs(source_, entry_, named);
  example.axes = sizes;
  return example;
}

Examples::Sizes Examples::captured_sizes() const {
  Sizes captured;
  for (const auto& input : inputs_) captured.merge(input.captured_sizes());
  captured.merge(Sizes(sizes_));
  return captured;
}

void Examples::blame_rejected_example(const std::string& cause) const {
  const auto failure = std::format("the model fails {}: {}", examples_.front().where(), cause);
  const auto captured = captured_sizes();
  if (captured != sizes_ && !rejection(source_, make(captured, Fill::AsGiven))) {
    for (const auto& [axis, size] : sizes_) {
      auto one_moved = captured;
      one_moved[axis] = size;
      if (!rejection(source_, make(one_moved, Fill::AsGiven))) continue;
      throw VerificationError(
          std::format("{} works at {}, its size in the capture, but {}", describe_axis(axis), captured.at(axis),
                      failure),
          "if the capture has fixed that axis, capture the model again with it dynamic; otherwise set a size "
          "that works in [axes]");
    }
  }
  throw Error(failure, "check the `shape`, `dtype` and `range` of each [[input]], and the sizes in [axes]");
}

void Examples::add_second_sizes() {
  // No two axes get one size, so that a graph that confuses them shows.
  std::set<std::int64_t> taken;
  for (const auto& [axis, size] : sizes_) taken.insert(size);
  for (const auto& [axis, spec] : axes_) taken.insert(spec.second.value_or(0));
  std::map<std::string, std::vector<std::int64_t>> candidates;
  Sizes second;
  for (const auto& [axis, size] : sizes_) {
    auto next = size + 1;
    while (!taken.insert(next).second) ++next;
    const auto chosen = axes_.contains(axis) ? axes_.at(axis).second : std::nullopt;
    candidates[axis] = chosen ? std::vector{*chosen} : std::vector{next, 2 * size, size / 2, size - 1};
    second[axis] = candidates[axis].front();
  }
  if (auto all_at_once = accepted(second, Fill::VariedSamples)) {
    examples_.push_back(std::move(*all_at_once));
    return;
  }
  for (const auto& [axis, sizes] : candidates) {
    if (std::ranges::any_of(examples_, [&](const Example& each) { return each.axes.at(axis) != sizes_.at(axis); }))
      continue;
    examples_.push_back(second_size_of(axis, sizes));
  }
}

Example Examples::second_size_of(const std::string& axis, const std::vector<std::int64_t>& candidates) const {
  std::vector<Sizes> tries;
  for (const auto size : candidates) {
    if ((size >= 1 || candidates.size() == 1) && size != sizes_.at(axis)) tries.emplace_back(sizes_)[axis] = size;
  }
  if (tries.empty()) throw fixed_axis(describe_axis(axis), "");
  // Axes that are bound to each other in a way that the shapes do not say move only together.
  if (sizes_.size() > 1 && !(axes_.contains(axis) && axes_.at(axis).second)) {
    for (auto& size : tries.emplace_back(sizes_) | std::views::values) size *= 2;
  }
  for (const auto& sizes : tries) {
    if (auto example = accepted(sizes, Fill::VariedSamples)) return *example;
  }
  throw fixed_axis(describe_axis(axis),
                   std::format("at {} = {} it fails with: {}", axis, tries.front().at(axis),
                               rejection(source_, make(tries.front(), Fill::AsGiven)).value_or("")));
}

void Examples::refuse_baked_sizes() const {
  auto unproven = captured_sizes();
  for (const auto& input : inputs_) {
    for (const auto& axis : input.proven_axes()) unproven.erase(axis);
  }
  if (const auto baked = find_baked_size(source_, examples_, unproven))
    throw fixed_axis(describe_axis(baked->axis), baked->evidence);
}

std::string Examples::describe_axis(const std::string& axis) const {
  for (const auto& input : inputs_) {
    const auto size = std::ranges::find(input.shape(), axis, &Dimension::axis);
    if (size == input.shape().end()) continue;
    return std::format("the axis `{}` (dimension {} of `{}`)", axis, size - input.shape().begin(), input.name());
  }
  return axis;
}

bool Examples::has_rows(const std::string& input) const {
  return std::ranges::find(inputs_, input, &Source::name)->has_rows();
}

Example Examples::with_values(const std::vector<NamedInput>& values) const {
  std::vector<NamedInput> named;
  for (const auto& input : inputs_) {
    const auto given = std::ranges::find(values, input.name(), &NamedInput::name);
    named.push_back({input.name(), [&, given](const c10::TypePtr& type) {
                       return given == values.end() ? input.make(sizes_, type, Fill::AsGiven)
                                                    : input.conformed(given->value(type));
                     }});
  }
  return bind_inputs(source_, entry_, named);
}

Example Examples::without_dummies() const { return make(sizes_, Fill::WithoutDummies); }

std::optional<Example> Examples::with_other_values() const {
  auto other = make(sizes_, Fill::Other);
  for (std::size_t i = 0; i < other.arguments.size(); ++i) {
    if (!measure(other.arguments[i].second, examples_.front().arguments[i].second).within(0)) return other;
  }
  return std::nullopt;
}

}  // namespace kiln
