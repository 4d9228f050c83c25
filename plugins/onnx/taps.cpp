#include "taps.hpp"

#include <cstdlib>
#include <set>

#include <c10/util/ScopeExit.h>

#include <kiln/graph/decisions.hpp>

#include "emit/write.hpp"

namespace kiln::onnx {
namespace {

/// Those that the graph still has, after every rewrite and edit.
Names values_for(const graph::Decision& decision, const Export& exported) {
  Names values;
  const auto found = exported.translations.find({decision.node, decision.value});
  for (const auto& name : found == exported.translations.end() ? Names() : found->second) {
    if (const auto successor = exported.model_graph->successor_of(name)) values.push_back(successor->name);
  }
  return values;
}

}  // namespace

TappedCopy::TappedCopy(const Export& exported, const Open& open) {
  std::set<std::string> tapped;
  for (const auto& [name, decisions] : graph::decisions_in(*exported.source)) {
    for (const auto& decision : decisions) {
      const auto& values = values_[name].emplace_back(values_for(decision, exported));
      tapped.insert(values.begin(), values.end());
    }
  }
  // Not beside the file, whose folder may be the artifact. Only its owner can read a folder from `mkdtemp`.
  auto folder = (std::filesystem::temp_directory_path() / "kiln-XXXXXX").string();
  if (!::mkdtemp(folder.data())) {
    throw Error("verifying a detector needs a temporary folder, and " + display(folder) + " cannot be made",
                "set TMPDIR to a folder that kiln can write");
  }
  const auto remove = c10::make_scope_exit([&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  });
  write_model(*exported.model_graph, folder + "/tapped.onnx", {.tapped = tapped});
  session_ = open(folder + "/tapped.onnx");
}

decltype(Transcript::decisions) TappedCopy::take_decisions() const {
  auto seen = session_->take_tapped();
  decltype(Transcript::decisions) decisions;
  for (const auto& [name, all_values] : values_) {
    for (const auto& values : all_values) {
      auto& turns = decisions[name].emplace_back();
      for (const auto& value : values) std::ranges::transform(seen[value], std::back_inserter(turns), tensor_of);
    }
  }
  return decisions;
}

}  // namespace kiln::onnx
