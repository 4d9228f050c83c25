// A graph, its nodes and its values as text for people.
#include <format>

#include <kiln/onnx/constants.hpp>
#include <kiln/onnx/graph.hpp>
#include <kiln/support/overloaded.hpp>

namespace kiln::onnx {
namespace {

constexpr std::int64_t most_listed_elements = 8;

/// A whole number keeps its point, so that it is not taken for an integer.
std::string real_text(std::floating_point auto real) {
  auto text = std::format("{}", real);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

template <class Items, class Spell>
std::string with_commas(const Items& items, Spell spell) {
  Names texts;
  for (const auto& item : items) texts.push_back(spell(item));
  return join(texts, ", ");
}

std::string integer_text(std::int64_t integer) { return std::to_string(integer); }

std::string quoted_text(const std::string& text) { return '"' + text + '"'; }

std::string elements_text(const Value& constant) {
  if (constant.type() == Type::Double && constant.as_double()) return real_text(constant.as_double().value());
  if (constant.is_floating()) return with_commas(floats_in(constant), [](float real) { return real_text(real); });
  if (constant.type() != Type::Bool) return with_commas(ints_in(constant), integer_text);
  return with_commas(ints_in(constant), [](std::int64_t truth) { return truth != 0 ? "true" : "false"; });
}

std::string attribute_text(const Attribute& attribute) {
  const Overloaded spell{[](std::int64_t integer) { return integer_text(integer); },
                         [](double real) { return real_text(static_cast<float>(real)); },
                         [](const std::string& text) { return quoted_text(text); },
                         [](const Ints& integers) { return "[" + with_commas(integers, integer_text) + "]"; },
                         [](const Names& texts) { return "[" + with_commas(texts, quoted_text) + "]"; }};
  return attribute.name + "=" + std::visit(spell, attribute.value);
}

std::string origin_text(const Origin& origin) {
  Names parts;
  if (!origin.layer.empty()) parts.push_back(origin.layer);
  if (auto source = origin.source(); !source.empty()) parts.push_back(std::move(source));
  if (!origin.rewrite.empty()) parts.push_back("by " + origin.rewrite);
  return parts.empty() ? "" : "  # " + join(parts, ", ");
}

class Lister {
 public:
  explicit Lister(const Graph& graph) : graph_(graph) {}

  void add(const Body& body, const std::string& indent, Names& lines) const {
    lines.push_back(std::format("{}{}({}):", indent, body.name, typed(body.inputs)));
    for (const auto& node : body.nodes) {
      lines.push_back(indent + "  " + line_of(node));
      for (const auto& inner : node.bodies) add(inner, indent + "    ", lines);
    }
    lines.push_back(indent + "  return " + typed(body.outputs));
  }

 private:
  std::string typed(const Values& values) const {
    return with_commas(values, [&](const Value& value) { return graph_.name_of(value) + ": " + describe(value); });
  }

  /// A computed value has its type on the line that computes it.
  std::string operand(const Value& value) const {
    if (!value.exists()) return "none";
    const auto& facts = value.facts();
    if (facts.scalar) return elements_text(value);
    if (!facts.data) return facts.name;
    const bool is_short = facts.data->weight.empty() && value.rank() == 1 && value.extent(0) <= most_listed_elements;
    return is_short ? "[" + elements_text(value) + "]" : typed({value});
  }

  std::string line_of(const Node& node) const {
    Names arguments;
    for (const auto& input : node.inputs) arguments.push_back(operand(input));
    for (const auto& attribute : node.attributes) arguments.push_back(attribute_text(attribute));
    return std::format("{} = {}({}){}", typed(node.outputs), child_name(node.domain, node.op), join(arguments, ", "),
                       origin_text(node.origin));
  }

  const Graph& graph_;
};

}  // namespace

std::string describe(const Value& value) {
  const auto& facts = value.facts();
  const auto dim_text = [](const Dim& dim) {
    if (dim.size) return integer_text(*dim.size);
    return dim.symbol.empty() ? "?" : dim.symbol;
  };
  const auto tensor =
      std::format("{}[{}]", name_of(facts.type), facts.shape ? with_commas(*facts.shape, dim_text) : "...");
  return facts.is_sequence ? "sequence of " + tensor : tensor;
}

std::string describe(const Node& node) {
  auto text = std::format("`{}`", child_name(node.domain, node.op));
  if (!node.origin.layer.empty()) text += std::format(" in layer `{}`", node.origin.layer);
  if (const auto source = node.origin.source(); !source.empty()) text += std::format(" ({})", source);
  return text;
}

Names listing(const Graph& graph) {
  Names lines;
  Lister(graph).add(graph.main(), "", lines);
  return lines;
}

}  // namespace kiln::onnx
