// Replaces the matches of a pattern, until none is left.
#include <algorithm>
#include <format>
#include <ranges>

#include <kiln/onnx/rewrite.hpp>

#include "matcher.hpp"

namespace kiln::onnx {
namespace {

/// A rewrite that ends matches each node a few times at most, or moves a few of them a long way.
std::size_t most_matches(std::size_t node_count) { return 8 * node_count + 1000; }

class Driver {
 public:
  Driver(const PatternRewrite& rewrite, Graph& graph)
      : rewrite_(rewrite),
        graph_(graph),
        search_{rewrite.pattern(), rewrite.also_replaces(), [&](const Match& match) { return rewrite.accepts(match); }},
        limit_(most_matches(graph.nodes().size())) {
    if (!starts_with_operator(search_.pattern)) throw Unsupported("the outermost part of its pattern must be an `op`");
  }

  /// One replacement may free the way for a match at a node that has been passed, so the last round finds nothing.
  std::size_t run() {
    while (run_round() > 0) graph_.remove_unused();
    return count_;
  }

 private:
  std::size_t run_round() {
    const auto before = count_;
    const auto nodes = graph_.nodes();
    for (const Node* node : nodes | std::views::reverse) pending_.push_back(node->outputs.front());
    while (!pending_.empty()) {
      const auto value = std::move(pending_.back());
      pending_.pop_back();
      const Node* node = graph_.producer(value);
      // The Identity that names an output must stay.
      if (node && !graph_.is_output(value)) try_at(*node);
    }
    return count_ - before;
  }

  void try_at(const Node& root) {
    try {
      const auto match = match_at(graph_, root, search_);
      if (!match) return;
      if (++count_ > limit_)
        throw Unsupported("it would never end, since its replacements match again; `accepts` must turn those down");
      replace(*match);
    } catch (const std::exception& error) {
      throw Unsupported(std::format("at {}, {}", describe(root), error.what()));
    }
  }

  void replace(const Match& match) {
    const Node& root = match.root();
    auto replaced = root.outputs;
    for (const auto& name : search_.also_replaced) replaced.push_back(match[name]);
    const auto replacements = graph_.build_before(root, [&] { return rewrite_.replacement(match); });
    if (replacements.size() != replaced.size()) {
      throw Unsupported(
          std::format("its replacement gives {}, and not {}", count_of(replacements.size(), "value"), replaced.size()));
    }
    for (std::size_t i = 0; i < replaced.size(); ++i) {
      if (!replacements[i].exists() && graph_.readers(replaced[i]).empty()) continue;
      if (!graph_.can_read(root, replacements[i]))
        throw Unsupported("its replacement gives a value that is not computed before the match ends");
      graph_.replace(replaced[i], replacements[i]);
    }
    for (const auto& value : replaced) {
      if (const Node* node = graph_.producer(value)) graph_.remove_if_unused(*node);
    }
    for (const auto& replacement : replacements) look_again_at(replacement);
  }

  /// A replacement and its operands are tried next, so that a node moves up a long chain within one round.
  void look_again_at(const Value& replacement) {
    const Node* node = graph_.producer(replacement);
    if (!node) return;
    pending_.push_back(replacement);
    std::ranges::copy(node->inputs, std::back_inserter(pending_));
  }

  const PatternRewrite& rewrite_;
  Graph& graph_;
  Search search_;
  std::size_t limit_;
  std::size_t count_ = 0;
  Values pending_;  ///< A node is held by a result, since it may have been removed before its turn.
};

}  // namespace

std::size_t PatternRewrite::apply(Graph& graph) const { return Driver(*this, graph).run(); }

}  // namespace kiln::onnx
