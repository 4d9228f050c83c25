#include <format>
#include <sstream>

#include <kiln/graph.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln {
namespace {

/// Writes a graph as Python would read. Constants and attributes stand where they are used, and take no line.
class GraphListing {
 public:
  GraphListing(graph::Graph& graph, const std::string& method, const std::vector<c10::Argument>& arguments) {
    for (std::size_t i = 0; i < arguments.size(); ++i) names_[graph.inputs()[i + 1]] = arguments[i].name();
    lines_.push_back(std::format("{}({}):", method, spelled(std::as_const(graph).inputs().slice(1))));
    add_block(*graph.block(), "return", "  ");
  }

  const Names& lines() const { return lines_; }

 private:
  static bool takes_no_line(const graph::Node* node) {
    return node->kind() == c10::prim::Constant || graph::attribute_read_by(node);
  }

  std::string spelled(const graph::Value* value) {
    if (const auto attribute = graph::attribute_name(value)) return child_name("self", *attribute);
    if (const auto constant = torch::jit::toIValue(value)) {
      if (constant->isTensor()) return describe(constant->toTensor());
      if (constant->isString()) return to_string(Literal{constant->toStringRef()});
      return constant->isTensorList() ? "[...]" : (std::ostringstream() << *constant).str();
    }
    if (!names_.contains(value)) names_[value] = std::format("%{}", ++numbered_);
    return names_[value];
  }

  std::string spelled(at::ArrayRef<const graph::Value*> values) {
    Names parts;
    for (const graph::Value* value : values) parts.push_back(spelled(value));
    return join(parts, ", ");
  }

  void add_block(const graph::Block& block, const char* ending, const std::string& indent) {
    for (const graph::Node* node : block.nodes()) {
      if (!takes_no_line(node)) add_node(node, indent);
    }
    if (!block.outputs().empty()) lines_.push_back(std::format("{}{} {}", indent, ending, spelled(block.outputs())));
  }

  void add_node(const graph::Node* node, const std::string& indent) {
    const auto results = node->outputs().empty() ? "" : spelled(node->outputs()) + " = ";
    Names origin{graph::layer_of(node), graph::source_of(node)};
    std::erase(origin, "");
    lines_.push_back(std::format("{}{}{}({}){}", indent, results, node->kind().toQualString(), spelled(node->inputs()),
                                 origin.empty() ? "" : "  # " + join(origin, ", ")));
    for (const graph::Block* block : node->blocks()) {
      const auto* branch = block == node->blocks().front() ? "then:" : "else:";
      const bool is_branch = node->kind() == c10::prim::If;
      lines_.push_back(indent + "  " + (is_branch ? branch : std::format("body({}):", spelled(block->inputs()))));
      add_block(*block, "yield", indent + "    ");
    }
  }

  std::map<const graph::Value*, std::string> names_;
  std::size_t numbered_ = 0;
  Names lines_;
};

}  // namespace

Names listing_of(const Model& model, const EntryPoint& entry) {
  Names lines;
  for (const auto& weight : model.weights()) {
    Names records;
    if (weight.mask.defined()) records.emplace_back("masked");
    if (weight.encoded) records.push_back(weight.encoded->encoding->name());
    if (!records.empty())
      lines.push_back(std::format("self.{}: {}, {}", weight.name, describe(weight.value), join(records, ", ")));
  }
  const auto located = model.locate(entry);
  const GraphListing listing(*graph::of(model, entry), child_name(located.layer, located.method),
                             model.signature(entry));
  std::ranges::copy(listing.lines(), std::back_inserter(lines));
  return lines;
}

}  // namespace kiln
