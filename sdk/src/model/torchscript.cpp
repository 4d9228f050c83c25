// Opens a scripted or traced TorchScript file.
#include <algorithm>

#include <torch/csrc/jit/api/function_impl.h>

#include <kiln/support/tensors.hpp>

#include "files/readers.hpp"
#include "graph/library_operators.hpp"
#include "model/architecture.hpp"
#include "model/mapped_module.hpp"
#include "support/pattern.hpp"

namespace kiln {
namespace {

namespace jit = torch::jit;

jit::Module load_module(const Bytes& file) {
  graph::declare_library_operators();
  try {
    return map_module(file);
  } catch (const std::exception& error) {
    for (const auto& line : split(error.what(), '\n')) {
      if (const auto name = match_line(R"(Unknown builtin op: (\w+::\w+).*)", line))
        throw unknown_operator(name->front());
    }
    throw;
  }
}

bool is_traced(const jit::Module& layer) {
  if (layer.type()->name().value().qualifiedName().starts_with(traced_package)) return true;
  return std::ranges::any_of(layer.type()->methods(), [](jit::Function* method) {
    // A method is traced or scripted as a whole, so its first operator tells.
    const auto all = graph::nodes(*jit::toGraphFunction(*method).graph());
    const auto first = std::ranges::find_if(all, [](const jit::Node* node) { return node->kind().is_aten(); });
    return first != all.end() && graph::was_traced(*first);
  });
}

/// The mode of the outermost traced layer. A scripted model may hold traced parts.
std::optional<Mode> traced_mode(const jit::Module& root, bool has_traced_inputs) {
  for (const auto& layer : root.modules()) {
    if (has_traced_inputs || is_traced(layer)) return layer.is_training() ? Mode::Train : Mode::Eval;
  }
  return std::nullopt;
}

class TorchScriptFile final : public Architecture {
 public:
  TorchScriptFile(jit::Module tree, std::optional<Mode> mode, Datum traced_inputs,
                  std::optional<CaptureRecord> record = std::nullopt)
      : Architecture(std::move(tree), mode ? Capture::Traced : Capture::Scripted, mode, std::move(record)),
        traced_inputs_(std::move(traced_inputs)) {}

  std::vector<RecordedInput> recorded_inputs(const std::string& layer, const std::string& name) const override {
    if (record()) return Architecture::recorded_inputs(layer, name);
    const Datum* values = layer.empty() ? traced_inputs_.find(name) : nullptr;
    const auto arguments = signature(layer, name);
    if (!values || values->members().size() != arguments.size()) return {};
    std::vector<RecordedInput> inputs;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      for (const auto& [leaf, sample] : tensors_in(*values->members()[i].second, arguments[i].name())) {
        inputs.push_back(
            {.spec = {.name = leaf, .dtype = dtype_name(sample.scalar_type())}, .sizes = sample.sizes().vec()});
      }
    }
    return inputs;
  }

 private:
  Datum traced_inputs_;
};

}  // namespace

jit::Module graph::as_loaded(const Model& model) { return model.architecture().tree(); }

Model graph::from_module(const jit::Module& module) {
  const auto architecture = std::make_shared<TorchScriptFile>(module, traced_mode(module, false), Datum{});
  return {architecture, architecture->weights()};
}

std::shared_ptr<const Architecture> load_torchscript(const Bytes& file) {
  ZipArchive archive(file);
  archive.enter_folder_of("constants.pkl");
  const bool has_traced_inputs = archive.contains("traced_inputs.pkl");
  auto tree = load_module(file);
  const auto mode = traced_mode(tree, has_traced_inputs);
  for (const auto& layer : tree.modules()) {
    for (jit::Function* method : layer.type()->methods()) {
      graph::restore_numbers(*jit::toGraphFunction(*method).graph());
      graph::expand_library_operators(*jit::toGraphFunction(*method).graph());
    }
  }
  return std::make_shared<TorchScriptFile>(std::move(tree), mode,
                                           has_traced_inputs ? read_shapes(archive.read("traced_inputs.pkl")) : Datum{},
                                           read_capture_record(archive));
}

}  // namespace kiln
