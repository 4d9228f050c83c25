#include "export_module.hpp"

#include <algorithm>
#include <set>

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/serialization/export.h>

#include <kiln/staging.hpp>

namespace kiln::save {
namespace {

namespace jit = torch::jit;

bool is_only_read_from(const graph::Value* layer) {
  const auto reads = [](const jit::Use& use) { return use.user->kind() == c10::prim::GetAttr; };
  return layer->type()->is_module() && std::ranges::all_of(layer->uses(), reads);
}

/// The values in the classes' methods that hold a layer, and serve only to reach its attributes.
std::vector<graph::Value*> stepping_stones(const std::set<c10::ClassTypePtr>& classes) {
  std::vector<graph::Value*> found;
  for (const auto& type : classes) {
    for (jit::Function* method : type->methods()) {
      method->getSchema();  // It may otherwise be derived from the graph's types later.
      graph::Graph& body = *jit::toGraphFunction(*method).graph();
      found.push_back(body.inputs().front());
      for (graph::Node* node : graph::nodes(body)) {
        if (node->kind() == c10::prim::GetAttr) found.push_back(node->output());
      }
    }
  }
  std::erase_if(found, std::not_fn(is_only_read_from));
  return found;
}

}  // namespace

void export_module(const jit::Module& module, const Metadata& extra_files, const std::filesystem::path& path) {
  std::set<c10::ClassTypePtr> classes;
  c10::ClassTypePtr leaf;
  for (const auto& layer : module.modules()) classes.insert(leaf = layer.type());

  // For each attribute that is read, LibTorch's printer walks the classes of every layer within its owner, which is
  // quadratic. It prints nothing of the owner's type, so while it works, a class without layers can stand for that.
  std::vector<std::pair<graph::Value*, c10::TypePtr>> real_types;
  const auto restore = c10::make_scope_exit([&] {
    for (const auto& [value, type] : real_types) value->setType(type);
  });
  for (graph::Value* value : stepping_stones(classes)) {
    real_types.emplace_back(value, value->type());
    value->setType(leaf);
  }

  OutputFile file(path);
  const auto sink = [&](const void* data, std::size_t size) {
    file.write({static_cast<const char*>(data), size});
    return size;
  };
  jit::ExportModule(module, sink, {extra_files.begin(), extra_files.end()});
  file.close();
}

}  // namespace kiln::save
