#include "rewriting.hpp"

#include <algorithm>
#include <format>
#include <memory>

#include <kiln/onnx/rewrite.hpp>
#include <kiln/support/registry.hpp>

namespace kiln::onnx {
namespace {

constexpr const char* rewrite_kind = "ONNX rewrite";

struct NamedRewrite {
  std::string name;
  std::shared_ptr<const Rewrite> rewrite;
};

std::vector<NamedRewrite> rewrites_in_order() {
  std::vector<NamedRewrite> all;
  for (const auto& name : installed_rewrites()) all.push_back({name, registry::create<Rewrite>(rewrite_kind, name)});
  std::ranges::sort(all, {}, [](const NamedRewrite& each) { return std::pair(each.rewrite->order(), each.name); });
  return all;
}

}  // namespace

Names installed_rewrites() { return registry::names(rewrite_kind); }

std::vector<AppliedRewrite> apply_rewrites(const Context& context, ModelGraph& graph, const Names& skipped) {
  std::vector<AppliedRewrite> applied;
  for (const auto& each : rewrites_in_order()) {
    if (std::ranges::count(skipped, each.name) > 0) {
      graph.remove_unused();
    } else if (const auto least = each.rewrite->least_opset(); graph.opset() < least) {
      if (!each.name.starts_with("standard-"))  // Nobody has asked for those.
        context.info(std::format("the rewrite `{}` is left out, since it needs opset {}", each.name, least));
    } else {
      graph.edit(each.name, [&](Graph& edited) { applied.push_back({each.name, each.rewrite->apply(edited)}); });
    }
    context.show(each.name, [&] { return listing(graph); });
  }
  return applied;
}

std::string suspects_among(const std::vector<AppliedRewrite>& rewrites) {
  Names names;
  for (const auto& [name, matches] : rewrites) {
    // kiln's own change nearly every graph, so to name them would tell nothing.
    if (matches > 0 && name != "exact-gates" && name != "absorb-transposes") names.push_back(name);
  }
  if (names.empty()) return {};
  return std::format(
      "\n  the graph was changed by {}; `skip_rewrites` of the `onnx` stage leaves an installed rewrite out",
      list_names(names, names.size()));
}

}  // namespace kiln::onnx
