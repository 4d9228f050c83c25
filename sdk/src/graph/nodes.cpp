#include <format>

#include <kiln/graph/nodes.hpp>

#include "graph/passes.hpp"
#include "support/pattern.hpp"

namespace kiln::graph {
namespace {

namespace prim = c10::prim;

void collect(Block* block, std::vector<Node*>& found) {
  for (Node* node : block->nodes()) {
    found.push_back(node);
    for (Block* nested : node->blocks()) collect(nested, found);
  }
}

/// Where the node came from before it was saved as TorchScript code.
torch::jit::SourceRange original_source(const Node* node) {
  return node->sourceRange().findSourceRangeThatGenerated().value_or(node->sourceRange());
}

/// The tracer keeps a Python stack where a script keeps its text: "file(line): function", innermost first.
Names traced_frames(const Node* node) {
  const auto range = original_source(node);
  Names frames;
  if (!range.source()) return frames;
  for (const auto& line : split(range.source()->text_str().str(), '\n')) {
    const auto frame = match_line(traced_frame, line);
    if (!frame) break;
    frames.push_back(join(*frame, ":"));
  }
  return frames;
}

std::optional<std::size_t> argument_index(const Node* node, std::string_view name) {
  const auto* schema = node->maybeSchema();
  return schema ? std::optional<std::size_t>(schema->argumentIndexWithName(name)) : std::nullopt;
}

}  // namespace

std::vector<Node*> nodes(Graph& graph) {
  std::vector<Node*> found;
  collect(graph.block(), found);
  return found;
}

std::string_view aten_name(const Node* node) { return node->kind().is_aten() ? node->kind().toUnqualString() : ""; }

std::string layer_of(const Node* node) {
  const auto scope = const_cast<Node*>(node)->scope();  // NOLINT(cppcoreguidelines-pro-type-const-cast): only read
  return scope && !scope->isBlank() ? scope->name().toUnqualString() + 1 : "";
}

torch::jit::ScopePtr layer_scope(const std::string& layer) {
  // The leading character lets the root have a scope too: a node with a blank one has no layer yet.
  return c10::make_intrusive<torch::jit::Scope>()->push(c10::Symbol::scope("/" + layer));
}

bool was_traced(const Node* node) { return !traced_frames(node).empty(); }

std::string source_of(const Node* node) {
  const auto frames = traced_frames(node);
  for (const auto& frame : frames) {
    if (!is_library_code(frame)) return frame;
  }
  if (!frames.empty()) return frames.front();
  const auto place = original_source(node).file_line_col();
  return place ? std::format("{}:{}", std::get<0>(*place), std::get<1>(*place)) : "";
}

std::string describe(const Node* node) {
  auto text = std::format("`{}`", node->kind().toQualString());
  if (const auto layer = layer_of(node); !layer.empty()) text += std::format(" in layer `{}`", layer);
  if (const auto source = source_of(node); !source.empty()) text += std::format(" ({})", source);
  return text;
}

std::optional<std::string> attribute_name(const Value* value) {
  if (value == value->owningGraph()->inputs().front()) return "";
  if (value->node()->kind() != prim::GetAttr) return std::nullopt;
  const auto owner = attribute_name(value->node()->input());
  return owner ? std::optional(child_name(*owner, value->node()->s(c10::attr::name))) : std::nullopt;
}

std::optional<std::string> attribute_read_by(const Node* node) {
  return node->kind() == prim::GetAttr ? attribute_name(node->output()) : std::nullopt;
}

Value* insert_attribute(Graph& graph, const std::string& name, const c10::TypePtr& type) {
  Value* value = graph.inputs().front();
  for (const auto& part : split(name, '.')) {
    const auto owner = value->type()->cast<c10::ClassType>();
    const auto declared = owner ? owner->findAttribute(part) : nullptr;
    value = graph.insertNode(graph.create(prim::GetAttr, {value})->s_(c10::attr::name, part))->output();
    value->setType(declared ? declared : c10::AnyType::get());
  }
  return type && !name.empty() ? value->setType(type) : value;
}

Value* insert(Graph& graph, const char* name, at::ArrayRef<torch::jit::NamedValue> arguments,
              at::ArrayRef<torch::jit::NamedValue> keywords) {
  return graph.insert(c10::Symbol::fromQualString(name), arguments, keywords);
}

Value* argument(const Node* node, std::string_view name) {
  const auto index = argument_index(node, name);
  return index ? node->input(*index) : nullptr;
}

std::optional<c10::IValue> constant_argument(const Node* node, std::string_view name) {
  const Value* value = argument(node, name);
  if (value && value->mustBeNone()) return c10::IValue();
  return value ? torch::jit::toIValue(value) : std::nullopt;
}

std::vector<std::optional<std::int64_t>> constant_ints(const Value* list) {
  std::vector<std::optional<std::int64_t>> items;
  if (const auto constant = torch::jit::toIValue(list); constant && constant->isIntList()) {
    for (const auto item : constant->toIntVector()) items.emplace_back(item);
  } else if (list->node()->kind() == prim::ListConstruct && list->type()->containedType(0)->cast<c10::IntType>()) {
    for (const Value* item : list->node()->inputs()) items.push_back(torch::jit::constant_as<std::int64_t>(item));
  }
  return items;
}

Value* before_casts(Value* value) {
  const Node* node = value->node();
  const auto dtype = aten_name(node) == "to" ? constant_argument(node, "dtype") : std::nullopt;
  const bool is_cast = aten_name(node).starts_with("_autocast_to_") || node->kind() == prim::unchecked_cast ||
                       (dtype && dtype->isInt() && at::isFloatingType(dtype->toScalarType()));
  return is_cast ? before_casts(node->input(0)) : value;
}

bool reads_only_metadata(const torch::jit::Use& use) {
  static const std::set<std::string_view> queries{"size",    "dim",       "numel",  "dtype",    "device",
                                                  "is_cuda", "is_nested", "__is__", "__isnot__"};
  const std::string_view name = use.user->kind().toUnqualString();
  return queries.contains(name) || name.starts_with("new_") || (name == "type_as" && use.offset == 1);
}

void set_argument(Node* node, std::string_view name, Value* value) {
  node->replaceInput(argument_index(node, name).value(), value);
}

}  // namespace kiln::graph
