#include <algorithm>
#include <format>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <kiln/model/values.hpp>
#include <kiln/support/streaming.hpp>
#include <kiln/support/tensors.hpp>

#include "model/assemble.hpp"
#include "model/records.hpp"

namespace kiln {

namespace jit = torch::jit;

constexpr std::size_t worth_streaming = std::size_t{32} << 20U;

struct Model::Outcome {
  c10::IValue outputs;
  bool is_random = false;
};

/// What has been computed from one state of a model.
struct Model::Memo {
  struct Runnable {
    jit::Module module;
    std::set<TensorIdentity> written;  ///< What a run may change, and so gets a copy of.
  };
  std::map<std::pair<std::string, std::string>, Runnable> runnables;
  std::map<std::uint64_t, Outcome> outcomes;

  const Runnable& runnable(Model model, const EntryPoint& located) {
    const std::pair key(located.layer, located.method);
    if (const auto found = runnables.find(key); found != runnables.end()) return found->second;

    // A file multiplies by its masks on every call. A run needs only the products.
    for (auto& weight : model.weights_) {
      if (!weight.encoded) weight.fold_mask();
    }
    const auto method = rewritten_method(model, located.layer, located.method);
    const auto written = graph::written_attributes(*method.graph);
    const auto assembled = assemble(model, {{located.layer, located.method, method}}, graph::Purpose::Running);
    Runnable result{
        map_tensors(assembled._ivalue(), [&](const at::Tensor& t) { return t.to(model.device()); }).toModule()};
    // Batch norm updates its statistics without saying so in its schema.
    for (const auto& buffer : result.module.buffers()) result.written.insert(identity_of(buffer));
    for (const auto& name : written) {
      const auto value = graph::attribute_of(result.module, name);
      if (value.isTensor()) result.written.insert(identity_of(value.toTensor()));
    }
    return runnables.emplace(key, std::move(result)).first->second;
  }
};

std::string Example::where() const {
  Names sizes;
  for (const auto& [axis, size] : axes) sizes.push_back(std::format("{} = {}", axis, size));
  return sizes.empty() ? "on the example inputs" : "at " + join(sizes, ", ");
}

Model::Model(std::shared_ptr<const Architecture> architecture, std::vector<Weight> weights)
    : architecture_(std::move(architecture)) {
  replace_weights(std::move(weights));
}

Capture Model::capture() const { return architecture_->capture(); }

bool Model::knows_persistence() const { return capture() == Capture::Exported || architecture_->record(); }

Names Model::methods() const {
  auto names = architecture_->methods("");
  std::erase_if(names, [](const std::string& name) { return name.starts_with('_'); });
  const auto captured = architecture_->record() ? architecture_->record()->methods : Names();
  std::ranges::stable_sort(names, {}, [&](const std::string& name) { return std::ranges::find(captured, name); });
  return names;
}

const std::vector<Layer>& Model::layers() const { return architecture_->layers(); }

const Layer& Model::layer(const std::string& name) const {
  if (const auto* found = architecture_->find_layer(name)) return *found;
  Names names;
  for (const auto& known : layers() | std::views::drop(1)) names.push_back(known.name);
  throw Error(std::format("the model has no layer `{}`", name), suggest(name, names));
}

const Weight* Model::find_weight(const std::string& name) const {
  const auto found = weight_index_.find(name);
  return found == weight_index_.end() ? nullptr : &weights_[found->second];
}

const Weight& Model::weight(const std::string& name) const {
  if (const auto* found = find_weight(name)) return *found;
  Names names;
  for (const auto& known : weights_) names.push_back(known.name);
  throw Error(std::format("the model has no weight `{}`", name), suggest(name, names));
}

void Model::set(const std::string& name, const at::Tensor& value) {
  const auto& old = weight(name).value;
  if (value.sizes() != old.sizes()) {
    throw Error(std::format("`{}` has the shape {}, and cannot take a value of shape {}", name,
                            format_shape(old.sizes()), format_shape(value.sizes())));
  }
  // Captured graphs rely on the type and the memory order that they were captured with.
  const auto conformed = set_aside(laid_out_like(value.detach().cpu(), old));
  edit(name, [&](Weight& tied) { tied.set_value(conformed); });
}

void Model::encode(const std::string& name, const std::shared_ptr<const Encoding>& encoding) {
  auto first = weight(name);
  first.encode(encoding);
  edit(name, [&](Weight& tied) { tied.encoded = first.encoded; });
}

void Model::edit(const std::string& name, const std::function<void(Weight&)>& change) {
  const auto first = weight_index_.at(weight(name).tie);
  // Tied weights share the tensors that the change makes. Encoded parts are each one's own.
  for (auto i = first; i < weights_.size(); i = next_in_tie_[i]) {
    change(weights_[i]);
    weights_[i].value = weights_[first].value;
    weights_[i].mask = weights_[first].mask;
  }
  forget();
}

void Model::replace_weights(std::vector<Weight> weights) {
  weights_ = std::move(weights);
  weight_index_.clear();
  next_in_tie_.assign(weights_.size(), weights_.size());
  std::map<std::string, std::size_t> last_in_tie;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    Weight& each = weights_[i];
    if (!weight_index_.emplace(each.name, i).second) throw Error(std::format("two weights are named `{}`", each.name));
    const auto [last, is_first] = last_in_tie.try_emplace(each.tie.empty() ? each.name : each.tie, i);
    each.tie = is_first ? each.name : weights_[last->second].tie;
    if (!is_first) next_in_tie_[std::exchange(last->second, i)] = i;
  }
  forget();
}

Mode Model::mode() const {
  const auto flag = graph::attribute_of(architecture_->tree(), "training");
  return mode_.value_or(flag.isBool() && flag.toBool() ? Mode::Train : Mode::Eval);
}

void Model::set_mode(Mode mode) {
  mode_ = mode;
  forget();
}

void Model::set_device(c10::Device device) {
  device_ = device;
  forget();
}

void Model::rewrite(Rewrite rewrite) {
  rewrites_.push_back(std::move(rewrite));
  forget();
}

void Model::forget() { memo_ = std::make_shared<Memo>(); }

const EntryPoint* Model::specialised_to() const { return architecture_->specialised_to(); }

bool Model::has_folded_values() const { return architecture_->has_folded_values(); }

bool Model::has_entry_point(const EntryPoint& entry) const {
  return is_specialised() || std::ranges::count(architecture_->methods(layer(entry.layer).name), entry.method) > 0;
}

EntryPoint Model::locate(const EntryPoint& entry) const {
  auto located = is_specialised() ? EntryPoint{} : entry;
  require_method(*this, located);
  return located;
}

std::vector<c10::Argument> Model::signature(const EntryPoint& entry) const {
  const auto located = locate(entry);
  return architecture_->signature(located.layer, located.method);
}

std::vector<RecordedInput> Model::recorded_inputs(const EntryPoint& entry) const {
  const auto located = locate(entry);
  const auto own = architecture_->recorded_inputs(located.layer, located.method);
  // `input_key` may pick a layer's inputs among those of the whole model.
  const bool picks = own.empty() && !located.inputs.empty() && has_entry_point({});
  return picks ? architecture_->recorded_inputs("", "forward") : own;
}

std::vector<c10::IValue> Model::arguments(const Example& example) const {
  std::vector<c10::IValue> values;
  for (const auto& argument : signature(example.entry)) {
    const auto given =
        std::ranges::find(example.arguments, argument.name(), [](const auto& pair) { return pair.first; });
    values.push_back(given != example.arguments.end() ? given->second : fixed_value(argument, example.entry));
  }
  return values;
}

std::function<c10::IValue()> Model::prepare(const EntryPoint& entry, const std::vector<c10::IValue>& arguments) const {
  const auto located = locate(entry);
  const auto& runnable = memo_->runnable(*this, located);
  const at::NoGradGuard no_grad;

  std::map<TensorIdentity, at::Tensor> copies;
  const auto fresh = map_tensors(runnable.module._ivalue(), [&](const at::Tensor& tensor) {
    const auto identity = identity_of(tensor);
    if (!runnable.written.contains(identity)) return tensor;
    return copies.contains(identity) ? copies[identity] : copies[identity] = tensor.clone();
  });
  std::vector<c10::IValue> inputs;
  inputs.reserve(arguments.size());
  for (const auto& argument : arguments) {
    inputs.push_back(map_tensors(argument, [&](const at::Tensor& tensor) { return tensor.to(device_).clone(); }));
  }

  return [layer = graph::attribute_of(fresh.toModule(), located.layer).toModule(), method = located.method,
          inputs]() mutable {
    const at::NoGradGuard running_without_grad;
    // The optimiser pays off over many runs, and may change the arithmetic between the first and the second.
    const jit::GraphOptimizerEnabledGuard no_optimiser(false);
    const auto outputs = method == "forward" ? layer(inputs) : layer.get_method(method)(inputs);
    return map_tensors(outputs, [](const at::Tensor& tensor) { return tensor.cpu(); });
  };
}

Model::Outcome Model::execute(const EntryPoint& entry, const std::vector<c10::IValue>& arguments) const {
  const auto prepared = prepare(entry, arguments);
  at::manual_seed(0);
  const auto generator = at::globalContext().defaultGenerator(device_);
  const auto seeded = generator.get_state();
  std::optional<PageStream> stream;
  if (float_bytes_of(*this) > worth_streaming) stream.emplace();
  const auto outputs = prepared();
  return {outputs, !generator.get_state().equal(seeded)};
}

c10::IValue Model::call(const EntryPoint& entry, const std::vector<c10::IValue>& arguments) const {
  return execute(entry, arguments).outputs;
}

const Model::Outcome& Model::outcome(const Example& example) const {
  if (const auto found = memo_->outcomes.find(example.id); found != memo_->outcomes.end()) return found->second;
  return memo_->outcomes[example.id] = execute(example.entry, arguments(example));
}

c10::IValue Model::run(const Example& example) const { return outcome(example).outputs; }

bool Model::is_random(const Example& example) const { return outcome(example).is_random; }

void Model::release_memory() const {
  memo_->runnables.clear();
  for (const auto& each : weights_) release_pages(each.value);
}

std::optional<std::string> device_problem(const std::string& device) {
  try {
    if (c10::Device(device).is_meta()) return "the meta device computes nothing";
    at::empty({1}, c10::Device(device));
    return std::nullopt;
  } catch (const std::exception&) {
    return std::format("this build of kiln, on this machine, has no device `{}`", device);
  }
}

}  // namespace kiln
