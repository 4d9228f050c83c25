#include "proof.hpp"

#include <algorithm>
#include <format>
#include <unordered_set>

#include <kiln/format/graph_hash.hpp>
#include <kiln/graph.hpp>

#include "verify.hpp"

namespace kiln::save {
namespace {

/// Finds out whether the values of the weights choose which operators run, or on how many rows. Other weights may then
/// reach a part of the graph that no proof has.
class WeightFlow {
 public:
  explicit WeightFlow(graph::Graph& graph) {
    // A loop carries values back to its start.
    for (std::size_t known = 1; known != reached_.size();) {
      known = reached_.size();
      for (const graph::Node* node : graph::nodes(graph)) visit(node);
    }
  }

  bool steers() const { return steers_; }

 private:
  static bool raises(const graph::Block* block) {
    return std::ranges::any_of(block->nodes(),
                               [](const graph::Node* node) { return node->kind() == c10::prim::RaiseException; });
  }

  bool is_any_reached(c10::ArrayRef<const graph::Value*> values) const {
    return std::ranges::any_of(values, [&](const graph::Value* value) { return reached_.contains(value); });
  }

  void visit(const graph::Node* node) {
    static const Names of_layout{"size",      "sym_size", "dim",    "numel",    "sym_numel",     "len",
                                 "dtype",     "device",   "layout", "stride",   "is_contiguous", "is_floating_point",
                                 "is_nested", "is_cuda",  "__is__", "__isnot__"};
    static const Names of_counts{"nonzero",  "nonzero_numpy", "argwhere",          "masked_select",
                                 "_unique2", "unique_dim",    "unique_consecutive"};
    const std::string name = node->kind().toUnqualString();
    const auto is_fed = [&](const graph::Block* block) { return is_any_reached(block->outputs()); };
    const bool is_weight =
        node->kind() == c10::prim::GetAttr && node->output()->type()->isSubtypeOf(*c10::OptionalType::ofTensor());
    const bool is_packed = node->kind() == c10::prim::GetAttr && node->output()->type()->cast<c10::ClassType>() &&
                           !node->output()->type()->is_module();
    if (!is_weight && !is_packed && !is_any_reached(node->inputs()) && std::ranges::none_of(node->blocks(), is_fed))
      return;
    if (std::ranges::count(of_layout, name) > 0) return;

    if (node->kind() == c10::prim::If)
      steers_ |= reached_.contains(node->input(0)) && std::ranges::none_of(node->blocks(), raises);
    if (node->kind() == c10::prim::Loop) {
      const graph::Block* body = node->blocks().front();
      steers_ |= is_any_reached(node->inputs().slice(0, 2)) || reached_.contains(body->outputs().front());
      reached_.insert(body->inputs().begin() + 1, body->inputs().end());
    }
    steers_ |= std::ranges::count(of_counts, name) > 0;
    reached_.insert(node->outputs().begin(), node->outputs().end());
    if (node->maybeSchema() && node->schema().is_mutable()) reached_.insert(node->input(0));
  }

  std::unordered_set<const graph::Value*> reached_;
  bool steers_ = false;
};

/// Zeros or ones, as a layer starts with, would have hidden a fault from the proof.
bool is_uniform(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.numel() < 2 || !tensor.is_non_overlapping_and_dense()) return false;
  const std::string_view bytes(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
  const bool is_same = bytes.starts_with(bytes.substr(tensor.itemsize()));
  release_pages(tensor);
  return is_same;
}

std::string outline_of(const Model& model, const EntryPoint& entry) {
  // With no rewrite, the graph follows from the model file and the options.
  auto text = model.rewrites().empty() ? "" : graph::of(model, entry)->toString(/*print_source_locations=*/false);
  for (const auto& weight : model.weights()) {
    text += std::format("{} {} {} {}\n", weight.name, describe(weight.value), is_uniform(weight.masked_value()),
                        weight.encoded ? weight.encoded->encoding->name() : "");
  }
  return text + model.device().str();
}

/// The full proof also shows that stages have preserved the outputs before the last one that changed them.
void add_history(const Context& context, GraphHash& hash) {
  const auto all = stretches(context.history());
  for (const auto& stretch : all | std::views::take(all.size() - 1)) {
    if (stretch.size() < 2) continue;
    GraphHash own(stretch.front().model);
    const auto& weights = stretch.back().model.weights();
    own.add_each(weights.size(), [&](std::size_t i) { return own.token_of(weights[i].effective()); });
    hash.add(own.finish());
    for (const auto* state : {&stretch.front(), &stretch.back()})
      hash.add(outline_of(state->model, context.entry_point()));
  }
  hash.add(outline_of(intended_model(context), context.entry_point()));
}

/// Other inputs may take other branches.
void add_examples(const Context& context, GraphHash& hash) {
  for (const auto& example : context.examples().all()) {
    hash.add(example.where());
    for (const auto& [argument, value] : example.arguments) {
      for (const auto& [name, leaf] : flatten(value)) {
        hash.add(argument + name + (leaf.isTensor() ? "" : c10::str(leaf)));
        if (leaf.isTensor()) hash.add(hash.token_of(leaf.toTensor()));
      }
    }
  }
}

}  // namespace

KnownGraph::KnownGraph(const Context& context, const std::string& format, double tolerance)
    : context_(context),
      topic_(format.empty() || !context.can_remember() ? ""
                                                       : std::format("the graph as {} within {}", format, tolerance)),
      proven_(topic_.empty() ? "" : context.recall(topic_)) {}

bool KnownGraph::holds(const Artifact& artifact) {
  if (topic_.empty()) return false;
  const Model& model = intended_model(context_);
  context_.progress("checking the weights");
  GraphHash hash(model);
  if (!artifact.add_to(hash)) return false;
  add_history(context_, hash);
  add_examples(context_, hash);
  hash_ = hash.finish();
  const auto reason = reason_for_full_proof();
  if (reason.empty()) return true;
  context_.debug("making the full proof, since " + reason);
  context_.remember(topic_, "");  // If that proof fails, the next run must not take the short one.
  return false;
}

std::string KnownGraph::reason_for_full_proof() const {
  if (proven_.empty()) return "`--force` says so, or no graph is on record for this job";
  if (hash_ != proven_) return "the file has another graph or derived values, or other weights are uniform or equal";
  return context_.recall(topic_of_failure()).empty() ? "" : "this graph has failed a proof with other weights";
}

void KnownGraph::note_failure() const {
  if (!hash_.empty()) context_.remember(topic_of_failure(), "it has failed");
}

void KnownGraph::note_proof() const {
  if (hash_.empty() || WeightFlow(*graph::of(intended_model(context_), context_.entry_point())).steers()) return;
  context_.remember(topic_, hash_);
}

}  // namespace kiln::save
