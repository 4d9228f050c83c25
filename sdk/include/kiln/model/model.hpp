#pragma once

// The model that stages work on: its layers, its weights, and running it.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <kiln/model/inputs.hpp>
#include <kiln/model/weight.hpp>
#include <kiln/support/mapped_file.hpp>

namespace torch::jit {
struct Graph;
}

namespace kiln {

class Architecture;

/// How the model file was made. Tracing and export record one path through the Python code; scripting keeps them all.
enum class Capture : std::uint8_t { Scripted, Traced, Exported };

/// As `model.eval()` and `model.train()` set it.
enum class Mode : std::uint8_t { Eval, Train };

/// One module of the model.
struct Layer {
  std::string name;  ///< As in `named_modules()`.
  std::string type;  ///< The Python class, such as "Linear". Empty where the file does not say.
};

/// The arguments of one call to an entry point. Models remember their outputs by `id`.
struct Example {
  std::uint64_t id = 0;
  EntryPoint entry;
  std::vector<std::pair<std::string, c10::IValue>> arguments;
  std::map<std::string, std::int64_t> axes;

  /// The call for messages: "at batch = 3", or "on the example inputs".
  std::string where() const;
};

/// An input as the model file describes it.
struct RecordedInput {
  InputSpec spec;
  at::Tensor sample;  ///< Undefined if the file has none.
  std::vector<std::int64_t> sizes;
  bool is_inherited = false;  ///< Whether a composed model has it from one of its parts.
  Names may_be_zero;          ///< Those of its axes at whose size 0 the capture was checked.
};

/// An architecture and its weights, whatever file they came from.
///
/// A model is a value. Copies share their tensors and their remembered outputs, and a change to one copy leaves the
/// others as they were. So never write into a weight's tensor: compute a new one and `set` it.
class Model {
 public:
  /// Changes the graph of one method, with every call inlined. See kiln/graph.hpp.
  using Rewrite = std::function<void(torch::jit::Graph&)>;

  /// For the SDK's own use. A plugin gets a model from its context, from `load`, or from `compose`.
  Model(std::shared_ptr<const Architecture> architecture, std::vector<Weight> weights);

  /// Opens TorchScript or a .pt2, by its content.
  static Model load(const std::filesystem::path& path, const FileOpener& open = map_file);

  /// How its file was made.
  Capture capture() const;
  /// Whether the file says which buffers are persistent. TorchScript forgets, unless `kiln capture` wrote it.
  bool knows_persistence() const;
  /// The public methods of the whole model, those that `kiln capture` was asked for first.
  Names methods() const;
  /// Every layer, in the order of `named_modules()`. The first is the whole model.
  const std::vector<Layer>& layers() const;
  /// The layer of this name, or an error that suggests one.
  const Layer& layer(const std::string& name) const;

  /// Parameters and buffers, in the order of `state_dict`.
  const std::vector<Weight>& weights() const { return weights_; }
  /// The weight of this name, or null.
  const Weight* find_weight(const std::string& name) const;
  /// The weight of this name, or an error that suggests one.
  const Weight& weight(const std::string& name) const;

  /// Gives a weight, and those tied to it, a value of the same shape. A mask stays, and an encoding is redone.
  void set(const std::string& name, const at::Tensor& value);
  /// Stores a weight, and those tied to it, in an encoding.
  void encode(const std::string& name, const std::shared_ptr<const Encoding>& encoding);
  /// Edits the record of a weight, and of those tied to it.
  void edit(const std::string& name, const std::function<void(Weight&)>& change);
  /// Adds, removes, renames or unties weights. A rewrite must make the graph agree.
  void replace_weights(std::vector<Weight> weights);

  /// The `training` flag of every layer. It changes nothing in a capture: see kiln/model/mode.hpp.
  Mode mode() const;
  /// Sets that flag for every run and file from now on.
  void set_mode(Mode mode);

  /// Where it runs. Its weights stay on the CPU, and its outputs come back there.
  c10::Device device() const { return device_; }
  void set_device(c10::Device device);

  /// Adds a rewrite. It is applied to each method as that is run or written.
  void rewrite(Rewrite rewrite);
  /// Those that have been added, in order.
  const std::vector<Rewrite>& rewrites() const { return rewrites_; }

  /// The model that has only this call, as its `forward`. Arguments other than `kept` become constants.
  Model specialised(const EntryPoint& entry, const Names& kept) const;
  /// The call that its `forward` stands for. Null unless it was specialised.
  const EntryPoint* specialised_to() const;
  bool is_specialised() const { return specialised_to() != nullptr; }
  /// Whether specialising turned any argument or attribute into a constant. If not, the graph is the method's own.
  bool has_folded_values() const;
  /// Whether it has the method. Throws if it lacks the layer.
  bool has_entry_point(const EntryPoint& entry) const;
  /// Where the plan's entry point is in this model, which may have been specialised to it.
  EntryPoint locate(const EntryPoint& entry) const;

  /// The entry point's arguments, without `self`. Throws if there is no such entry point.
  std::vector<c10::Argument> signature(const EntryPoint& entry) const;
  /// The inputs that the model file describes for it, if any.
  std::vector<RecordedInput> recorded_inputs(const EntryPoint& entry) const;

  /// A value for each argument of the signature.
  std::vector<c10::IValue> arguments(const Example& example) const;

  /// Runs an entry point. Every run starts from the same seed and the same buffers, and leaves its arguments alone.
  c10::IValue call(const EntryPoint& entry, const std::vector<c10::IValue>& arguments) const;
  /// The same call, to be repeated for timing: all but the run itself is done once.
  std::function<c10::IValue()> prepare(const EntryPoint& entry, const std::vector<c10::IValue>& arguments) const;
  /// The outputs for an example, which are computed only once for each state of the model.
  c10::IValue run(const Example& example) const;
  /// Whether running the example draws random numbers.
  bool is_random(const Example& example) const;

  /// Lets go of what it needs only while it runs, mapped weights among that. It keeps the outputs that it remembers.
  void release_memory() const;

  /// Whether neither has changed since one was copied from the other.
  bool is_same_state(const Model& other) const { return memo_ == other.memo_; }

  /// For the SDK's own use.
  const Architecture& architecture() const { return *architecture_; }
  /// The mode that `set_mode` gave it, if it was given one.
  const std::optional<Mode>& chosen_mode() const { return mode_; }

 private:
  struct Memo;
  struct Outcome;

  Outcome execute(const EntryPoint& entry, const std::vector<c10::IValue>& arguments) const;
  const Outcome& outcome(const Example& example) const;
  void forget();

  std::shared_ptr<const Architecture> architecture_;
  std::vector<Weight> weights_;
  std::map<std::string, std::size_t> weight_index_;
  std::vector<std::size_t> next_in_tie_;  ///< For each weight, the index of the next that is tied to it, or the end.
  std::vector<Rewrite> rewrites_;
  std::optional<Mode> mode_;
  c10::Device device_ = c10::kCPU;
  std::shared_ptr<Memo> memo_;
};

/// The sizes that an entry point accepts, as lines for people: these shapes of its inputs, and then its guards in the
/// names of their axes, as in "x: [batch, length, 4]" and "length <= 16 (model.py:12)".
Names accepted_sizes(const Model& model, const EntryPoint& entry, const std::vector<InputShape>& shapes);

/// An entry point's graph as lines for people: the weights that have a mask or an encoding, and then each operator with
/// its layer and source line.
Names listing_of(const Model& model, const EntryPoint& entry);

/// Why this build cannot compute on a device such as "cuda:0", or nothing if it can.
std::optional<std::string> device_problem(const std::string& device);

}  // namespace kiln
