// Tracing, as a partial evaluation of the graph. LibTorch's own tracer would bake sizes and branches in.
#include <algorithm>

#include <kiln/model/values.hpp>

#include "model/assemble.hpp"

namespace kiln {
namespace {

CaptureRecord record_within(const Architecture& whole, const std::string& ancestor) {
  CaptureRecord record;
  for (const auto& layer : whole.layers()) {
    if (is_within(layer.name, ancestor)) record.layer_types[relative_name(layer.name, ancestor)] = layer.type;
  }
  return record;
}

class Specialised final : public Architecture {
 public:
  Specialised(const Model& source, std::shared_ptr<const Architecture> owner, const EntryPoint& entry,
              graph::Method forward, bool has_folded_values)
      : Architecture(graph::attribute_of(owner->tree(), entry.layer).toModule(),
                     source.capture() == Capture::Scripted ? Capture::Traced : source.capture(),
                     source.capture() == Capture::Scripted ? source.mode() : owner->captured_mode(),
                     record_within(*owner, entry.layer)),
        owner_(std::move(owner)),
        entry_(entry),
        forward_(std::move(forward)),
        is_whole_(entry.layer.empty() && (entry.method == "forward" || source.capture() == Capture::Exported) &&
                  source.rewrites().empty()),
        has_folded_values_(has_folded_values) {}

  Names methods(const std::string& layer) const override {
    Names names = Architecture::methods(layer);
    std::erase_if(names, [](const auto& name) { return name != "_pack" && name != "_unpack"; });
    if (layer.empty()) names.emplace_back("forward");
    return names;
  }

  std::vector<c10::Argument> signature(const std::string& layer, const std::string& name) const override {
    return name == "forward" ? forward_.arguments : Architecture::signature(layer, name);
  }

  graph::Method method(const std::string& layer, const std::string& name) const override {
    return name == "forward" ? graph::Method{forward_.graph->copy(), forward_.arguments}
                             : Architecture::method(layer, name);
  }

  SizeLimits size_limits(const std::string& layer, const std::string& name) const override {
    return layer.empty() && name == "forward" ? owner_->size_limits(entry_.layer, entry_.method) : SizeLimits();
  }

  bool is_native() const override { return false; }
  const EntryPoint* specialised_to() const override { return &entry_; }
  bool has_folded_values() const override { return has_folded_values_; }
  const Architecture* origin() const override { return is_whole_ ? owner_.get() : nullptr; }

 private:
  std::shared_ptr<const Architecture> owner_;  // Its classes are in the graph.
  EntryPoint entry_;
  graph::Method forward_;
  bool is_whole_;
  bool has_folded_values_;
};

void fix_arguments(graph::Method& method, const EntryPoint& entry, const Names& kept) {
  graph::Graph& graph = *method.graph;
  const torch::jit::WithInsertPoint at_start(*graph.nodes().begin());
  for (std::size_t i = method.arguments.size(); i-- > 0;) {
    const auto& argument = method.arguments[i];
    if (std::ranges::count(kept, argument.name()) > 0) continue;
    graph.inputs()[i + 1]->replaceAllUsesWith(
        graph::insert_value(graph, fixed_value(argument, entry), argument.type()));
    graph.eraseInput(i + 1);
    method.arguments.erase(method.arguments.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

}  // namespace

Model Model::specialised(const EntryPoint& entry, const Names& kept) const {
  if (is_specialised()) return *this;
  auto forward = rewritten_method(*this, locate(entry).layer, entry.method);
  const auto declared = forward.arguments.size();
  fix_arguments(forward, entry, kept);
  const auto training = mode_ ? std::optional(mode_ == Mode::Train) : std::nullopt;
  const bool has_folded =
      graph::fold_attributes(*forward.graph, architecture_->tree(), training) || forward.arguments.size() < declared;
  if (has_folded) graph::simplify(*forward.graph);
  graph::reroot(*forward.graph, entry.layer);

  std::vector<Weight> within;
  for (auto weight : weights_) {
    if (!is_within(weight.name, entry.layer)) continue;
    weight.name = relative_name(weight.name, entry.layer);
    within.push_back(std::move(weight));
  }
  Model result(std::make_shared<Specialised>(*this, architecture_, entry, std::move(forward), has_folded),
               std::move(within));
  result.mode_ = mode_;
  result.device_ = device_;
  return result;
}

}  // namespace kiln
