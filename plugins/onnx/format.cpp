// The "onnx" format of `save`, verified in ONNX Runtime.
#include <algorithm>
#include <bit>
#include <format>

#include <ATen/Parallel.h>

#include <kiln/format/graph_hash.hpp>
#include <kiln/staging.hpp>

#include "emit/read.hpp"
#include "emit/session.hpp"
#include "emit/write.hpp"
#include "export.hpp"
#include "taps.hpp"

namespace kiln::onnx {
namespace {

namespace fs = std::filesystem;

/// The property that tells people the sizes that a file accepts, where it has guards, which its ports cannot show.
constexpr const char* accepts_property = "kiln.accepts";

std::shared_ptr<const Export> export_in(const Context& context) {
  const auto* slot = context.find(exported_model);
  const auto* others = context.find(other_exports);
  if (!slot && others && others->contains(context.entry_point().method))
    return others->at(context.entry_point().method);
  if (!slot) {
    throw Error(
        std::format("`{}` of the model as it is now has not been translated to ONNX", context.entry_point().method),
        "put the `onnx` stage last before `save`, and list any further method in its `other_methods`");
  }
  auto exported = std::dynamic_pointer_cast<const Export>(*slot);
  if (!exported) {
    throw Error("a stage has put something in `onnx::exported_model` that the `onnx` stage did not make",
                "change the graph with `Exported::edited`, and put its result in the slot");
  }
  return exported;
}

/// A tensor or number with its elements in memory, even if it has no dimensions.
Value as_feed(const IValue& leaf) {
  return constant_of(leaf.isTensor() ? leaf.toTensor() : tensor_of(to_value(leaf)), "input");
}

/// An output of the runtime as the kind of value that the model gives there.
IValue as_result(const Values& tensors, const IValue& place) {
  const auto facts = to_value(place).facts();
  if (facts.is_number) return tensor_of(tensors.front()).item();
  if (!facts.is_sequence) return tensor_of(tensors.front());
  c10::List<at::Tensor> items;
  for (const auto& tensor : tensors) items.push_back(tensor_of(tensor));
  return items;
}

at::Tensor aligned_tensor_of(const Value& stored) {
  auto view = tensor_of(stored);
  const auto bytes = stored.facts().data->bytes;
  if (std::bit_cast<std::uintptr_t>(bytes.data()) % view.itemsize() == 0) return view;
  auto copy = at::empty(view.sizes(), view.options());
  bytes.copy(static_cast<char*>(copy.data_ptr()), bytes.size());
  release_pages(bytes);
  return copy;
}

NamedTensors weights_of(const StoredModel& model) {
  NamedTensors tensors;
  for (const auto& [name, value] : model.initializers) tensors.emplace_back(name, aligned_tensor_of(value));
  return tensors;
}

std::vector<Contents::Port> listed_ports(const std::vector<StoredModel::Port>& stored) {
  std::vector<Contents::Port> ports;
  for (const auto& [name, type, shape] : stored) {
    std::vector<Dimension> sizes;
    for (const auto& dim : shape.value_or(Shape()))
      sizes.push_back(dim.size ? Dimension{.offset = *dim.size}
                               : Dimension{.axis = dim.symbol.empty() ? "?" : dim.symbol});
    ports.push_back({name, type, shape ? std::optional(sizes) : std::nullopt});
  }
  return ports;
}

bool is_very_large(const Model& model) {
  std::size_t bytes = 0;
  for (const auto& weight : model.weights()) bytes += weight.is_first_of_tie() ? weight.value.nbytes() : 0;
  return bytes > std::size_t{2} << 30U;
}

/// A second copy of a very large model costs more than the few runs that verify it. For int8, packing picks the kernel.
Session::Packing packing_to_verify(const Model& model) {
  const bool is_encoded =
      std::ranges::any_of(model.weights(), [](const Weight& each) { return each.encoded.has_value(); });
  return is_very_large(model) && !is_encoded ? Session::Packing::EachRun : Session::Packing::Once;
}

using Sessions = std::map<Session::Packing, std::shared_ptr<const Session>>;

bool rounds_in_blocks(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return node->op == "MatMulNBits" && node->attribute<std::int64_t>("accuracy_level") > 1;
  });
}

class ReopenedOnnx final : public Artifact {
 public:
  ReopenedOnnx(const Context& context, fs::path path, Session::Packing packing,
               std::shared_ptr<Sessions> sessions = std::make_shared<Sessions>())
      : export_(export_in(context)),
        signature_(context.model().signature(context.entry_point())),
        path_(std::move(path)),
        packing_(packing),
        sessions_(std::move(sessions)) {
    session(packing);
    // MatMulNBits multiplies in int8 only with weights that it has packed.
    if (packing == Session::Packing::Once && rounds_in_blocks(export_->graph()))
      in_float_ = std::make_unique<ReopenedOnnx>(context, path_, Session::Packing::EachRun, sessions_);
  }

  std::string runtime() const override { return "ONNX Runtime " + runtime_version() + " on cpu"; }
  const Examples* examples() const override { return export_->examples.get(); }
  bool computes_as_libtorch() const override { return false; }
  const Model* unrounded_model() const override { return export_->unrounded ? &*export_->unrounded : nullptr; }

  const Artifact* in_float() const override { return in_float_.get(); }

  IValue run(const IValues& arguments) const override {
    try {
      return run_in(*session(packing_), arguments);
    } catch (const std::exception& error) {
      throw Error(explain(error) + suspects_among(export_->rewrites));
    }
  }

  std::function<void()> prepare(const IValues& arguments) const override {
    const auto served = session(Session::Packing::Once);
    return [this, served, arguments] { run_in(*served, arguments); };
  }

  /// As the model has them, whichever way round the file stores a matrix, and under each name of a tie.
  NamedTensors weights() const override {
    const auto turned = turned_matrices();
    auto weights = weights_of(read_model(path_).value());
    for (auto& [name, tensor] : weights) {
      if (turned.contains(name)) tensor = tensor.t().contiguous();
    }
    const std::map<std::string, at::Tensor> stored(weights.begin(), weights.end());
    for (const auto& weight : export_->model.weights()) {
      const bool is_plain = !weight.encoded && !export_->model.weight(weight.tie).encoded;
      if (is_plain && !stored.contains(weight.name) && stored.contains(weight.tie))
        weights.emplace_back(weight.name, stored.at(weight.tie));
    }
    return weights;
  }

  bool add_to(GraphHash& hash) const override {
    const auto turned = turned_matrices();
    const auto stored = read_model(path_).value();
    hash.add(stored.outline);
    hash.add_each(stored.initializers.size(), [&](std::size_t i) {
      const auto& [name, value] = stored.initializers[i];
      const auto bytes = value.facts().data->bytes;
      if (!turned.contains(name)) return hash.token_of(bytes);
      auto token = hash.token_of(aligned_tensor_of(value).t().contiguous());
      release_pages(bytes);
      return token;
    });
    return true;
  }

  std::optional<Transcript> transcript(const Example& example) const override {
    if (!tapped_) tapped_.emplace(*export_, [&](const fs::path& file) { return open(file, packing_); });
    auto outputs = run_exported(tapped_->session(), export_->model.arguments(example));
    return Transcript{std::move(outputs), tapped_->take_decisions()};
  }

  std::string first_difference(const Example& example, double tolerance) const override {
    const auto place = first_differing_operator(example, tolerance);
    const auto suspects = suspects_among(export_->rewrites);
    return (place.empty() && !suspects.empty() ? "an output" : place) + suspects;
  }

 private:
  std::set<std::string> turned_matrices() const {
    std::set<std::string> turned;
    for (const auto& [name, value] : export_->model_graph->names().initializers()) {
      if (value.facts().data->is_transposed) turned.insert(name);
    }
    return turned;
  }

  /// A large file is open in only one way at a time.
  std::shared_ptr<const Session> session(Session::Packing packing) const {
    if (!sessions_->contains(packing) && is_very_large(export_->model)) sessions_->clear();
    if (!sessions_->contains(packing)) sessions_->emplace(packing, open(path_, packing));
    return sessions_->at(packing);
  }

  /// Runs a copy of the file that also gives every intermediate value, beside the model.
  std::string first_differing_operator(const Example& example, double tolerance) const {
    struct Compared {
      const graph::Node* node;
      ModelGraph::Successor value;
    };
    std::map<Place, Compared> compared;
    std::map<std::string, std::size_t> positions;
    Names names;
    for (const auto& matched : export_->matched_tensors) {
      const auto value = export_->model_graph->successor_of(matched.value);
      if (!value || !value->is_in_main || !compared.try_emplace(matched.place, Compared{matched.node, *value}).second)
        continue;
      if (positions.try_emplace(value->name, names.size()).second) names.push_back(value->name);
    }
    if (names.empty()) return {};
    const Staging scratch(path_);
    write_model(*export_->model_graph, scratch.main_file(), {.exposed = names});
    const auto values = open(scratch.main_file(), packing_)->run(feeds(export_->model.arguments(example)), names);

    std::string first;
    watch_results(export_->model, example, [&](Place place, const at::Tensor& expected) {
      const auto entry = compared.extract(place);
      if (!first.empty() || entry.empty()) return;
      const auto& [node, value] = entry.mapped();
      const auto actual = tensor_of(values[positions.at(value.name)].front());
      const auto distance = measure(Leaves{{"its value", actual}}, Leaves{{"its value", expected}});
      if (distance.within(tolerance)) return;
      const auto replaced = value.rewrite.empty() ? "" : std::format(", which `{}` replaced", value.rewrite);
      first = graph::describe(node) + replaced + ": " + distance.describe(tolerance);
    });
    return first;
  }

  std::shared_ptr<const Session> open(const fs::path& file, Session::Packing packing) const {
    return std::make_shared<Session>(file, export_->options.runtime_libraries, at::get_num_threads(), packing);
  }

  IValue run_in(const Session& session, const IValues& arguments) const {
    IValues taken;
    for (const auto& argument : export_->model.signature({}))
      taken.push_back(
          arguments.at(std::ranges::find(signature_, argument.name(), &c10::Argument::name) - signature_.begin()));
    return run_exported(session, taken);
  }

  IValue run_exported(const Session& session, const IValues& arguments) const {
    const auto results = session.run(feeds(arguments), export_->output_names());
    std::size_t position = 0;
    return map_leaves(export_->output_structure, [&](const IValue& place) {
      if (place.isNone()) return place;
      const auto output = std::ranges::find(export_->outputs, position++, &Port::position);
      return as_result(results[output - export_->outputs.begin()], place);
    });
  }

  std::map<std::string, Value> feeds(const IValues& arguments) const {
    const auto leaves = leaves_of(tuple_of(arguments));
    if (leaves.size() != export_->inputs.size())
      throw Error("the number of its inputs is fixed, but a list among them has a dynamic length");
    std::map<std::string, Value> named;
    for (const auto& input : export_->inputs) named[input.name] = as_feed(leaves[input.position]);
    return named;
  }

  std::shared_ptr<const Export> export_;
  std::vector<c10::Argument> signature_;
  fs::path path_;
  Session::Packing packing_;
  std::shared_ptr<Sessions> sessions_;
  std::unique_ptr<const Artifact> in_float_;
  mutable std::optional<TappedCopy> tapped_;
};

class OnnxFormat final : public Format {
 public:
  void declare(Declaration& format) override {
    format.summary("What the `onnx` stage made, verified in ONNX Runtime.").needs("onnx");
    format.option("metadata", metadata_, "Text to store as the model's properties.");
  }

  bool runs() const override { return true; }

  void write(Context& context, const SaveOptions& /*options*/, const fs::path& path) const override {
    const auto exported = export_in(context);
    const auto shapes = (exported->examples ? *exported->examples : context.examples()).shapes();
    const auto accepts = accepted_sizes(context.model(), context.entry_point(), shapes);
    const auto has_dimensions = [](const InputShape& input) { return !input.shape.empty(); };
    auto metadata = metadata_;
    metadata.merge(labels_as_metadata(context));
    if (std::ssize(accepts) > std::ranges::count_if(shapes, has_dimensions))
      metadata.emplace(accepts_property, join(accepts, "\n"));
    exported->write(path, metadata);
  }

  std::unique_ptr<Artifact> reopen(Context& context, const SaveOptions& /*options*/,
                                   const fs::path& path) const override {
    try {
      return std::make_unique<ReopenedOnnx>(context, path, packing_to_verify(export_in(context)->model));
    } catch (const std::exception& error) {
      // ONNX Runtime has no code of its own for a missing kernel.
      const bool lacks_kernel = std::string_view(error.what()).find("is not a registered") != std::string_view::npos;
      throw Error(explain(error) + suspects_among(export_in(context)->rewrites),
                  lacks_kernel ? "name the library of that kernel in `runtime_libraries` of the `onnx` stage" : "",
                  status_of(error));
    }
  }

  std::optional<Contents> inspect(const fs::path& path) const override {
    const auto model = read_model(path);
    if (!model) return std::nullopt;
    Contents contents{.methods = {{"graph", listed_ports(model->inputs), listed_ports(model->outputs)}},
                      .weights = weights_of(*model),
                      .operators = model->operators};
    for (const auto& [domain, version] : model->opsets)
      contents.entries.emplace_back(child_name("opset", domain), Literal{version});
    for (const auto& [key, text] : model->metadata) {
      if (key == accepts_property) {
        contents.methods.front().accepts = split(text, '\n');
      } else {
        contents.entries.emplace_back(key, Literal{text});
      }
    }
    return contents;
  }

 private:
  Metadata metadata_;
};

}  // namespace

KILN_FORMAT(OnnxFormat, "onnx", ".onnx")

}  // namespace kiln::onnx
