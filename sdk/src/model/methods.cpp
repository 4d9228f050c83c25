#include "model/methods.hpp"

#include <algorithm>
#include <format>
#include <set>

#include "graph/passes.hpp"

namespace kiln {

void require_method(const Model& model, const EntryPoint& located) {
  const auto methods = model.architecture().methods(model.layer(located.layer).name);
  if (std::ranges::count(methods, located.method) > 0) return;
  const auto owner = located.layer.empty() ? "the model" : std::format("layer `{}`", located.layer);
  const auto* remedy = model.capture() == Capture::Scripted ? "mark it with @torch.jit.export before scripting"
                       : model.capture() == Capture::Traced ? "capture it with torch.jit.trace_module"
                                                            : "export a module whose `forward` calls it";
  throw Error(
      std::format("{} has no method `{}` in this file, which holds {}", owner, located.method, list_names(methods)),
      std::format("name one of those with `method_name` of `trace` or of `load-checkpoint`, or {}", remedy));
}

graph::Method rewritten_method(const Model& model, const std::string& layer, const std::string& name) {
  auto method = model.architecture().tidy_method(layer, name);
  for (const auto& rewrite : model.rewrites()) rewrite(*method.graph);
  if (!model.rewrites().empty()) graph::simplify(*method.graph);
  return method;
}

std::shared_ptr<graph::Graph> graph::of(const Model& model, const EntryPoint& entry) {
  const auto located = model.locate(entry);
  return rewritten_method(model, located.layer, located.method).graph;
}

std::vector<std::shared_ptr<graph::Graph>> graph::methods_of(const Model& model, const EntryPoint& entry) {
  std::vector<std::shared_ptr<Graph>> graphs;
  std::set<std::string> unread;
  for (const auto& weight : model.weights()) {
    if (weight.is_parameter) unread.insert(weight.name);
  }
  const auto add = [&](const std::string& layer, const std::string& name) {
    for (const Node* node : nodes(*graphs.emplace_back(rewritten_method(model, layer, name).graph))) {
      unread.erase(attribute_read_by(node).value_or(""));
    }
  };
  const auto located = model.is_specialised() ? EntryPoint{} : entry;
  if (model.has_entry_point(entry)) add(located.layer, located.method);
  for (const auto& layer : model.layers()) {
    const auto is_inside = [&](const std::string& name) { return is_within(name, layer.name); };
    if (!layer.name.empty() && (!model.architecture().is_native() || std::ranges::none_of(unread, is_inside))) continue;
    for (const auto& name : model.architecture().methods(layer.name)) {
      if (!name.starts_with('_') && (layer.name != located.layer || name != located.method)) add(layer.name, name);
    }
  }
  return graphs;
}

}  // namespace kiln
