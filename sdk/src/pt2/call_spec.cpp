#include "pt2/call_spec.hpp"

#include <algorithm>
#include <format>
#include <set>

#include <kiln/support/error.hpp>

namespace kiln::pt2 {
namespace {

using Kind = Tree::Kind;

/// Reads the `in_spec` or `out_spec` of a signature, and hands the flat arguments to its leaves in order.
class TreeReader {
 public:
  TreeReader(const Program& program, json flat)
      : named_tuples_(program.model.at("graph_module").value("treespec_namedtuple_fields", json::object())),
        flat_(std::move(flat)) {}

  Tree read(const json& text) { return read_node(parse_json<json>(text.get<std::string>()).at(1)); }

 private:
  Tree read_node(const json& spec) {
    if (spec.at("type").is_null()) return {.leaf = flat_.at(next_++)};
    const std::string type = spec.at("type");
    const json& children = spec.at("children_spec");
    const auto keys = keys_of(spec);
    Tree tree{.kind = type == "builtins.list"                             ? Kind::List
                      : keys.is_array() && keys.size() == children.size() ? Kind::Dict
                                                                          : Kind::Tuple};
    if (type == "collections.namedtuple" && named_tuples_.contains(spec.at("context"))) {
      tree.fields = named_tuples_.at(spec.at("context")).at("field_names");
    }
    for (std::size_t i = 0; i < children.size(); ++i) {
      tree.members.push_back(read_node(children.at(i)));
      tree.members.back().key = tree.kind == Kind::Dict ? keys[i] : json(i);
    }
    return tree;
  }

  /// Dictionaries and the outputs of transformers list their keys. A dataclass lists those with values, then the rest.
  static json keys_of(const json& spec) {
    json context = spec.at("context");
    if (context.is_string()) context = parse_json<json>(context.get<std::string>(), /*throws_on_syntax=*/false);
    if (context.contains("dict_context")) return context["dict_context"];
    return context.is_array() && !context.empty() && context[0].is_array() ? context[0] : context;
  }

  json named_tuples_;
  json flat_;
  std::size_t next_ = 0;
};

CallSpec from_signature(const Program& program, const json& signature, const json& inputs, const json& outputs) {
  const auto both = TreeReader(program, inputs).read(signature.at("in_spec"));
  CallSpec call{.arguments = both.members.at(0).members,
                .result = TreeReader(program, outputs).read(signature.at("out_spec"))};
  const json names = signature.value("forward_arg_names", json());
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    call.arguments[i].key = i < names.size() ? names[i] : json(std::format("input_{}", i));
  }
  std::ranges::copy(both.members.at(1).members, std::back_inserter(call.arguments));
  return call;
}

CallSpec whole_model(const Program& program, const json& signature) {
  json inputs;
  for (const auto& spec : program.input_specs()) {
    if (tag_of(spec) == "user_input") inputs.push_back(content_of(spec).at("arg"));
    if (tag_of(spec) == "constant_input") inputs.push_back(content_of(spec).at("value"));
  }
  json outputs;
  for (const auto& spec : program.output_specs()) {
    if (tag_of(spec) == "user_output") outputs.push_back(content_of(spec).at("arg"));
  }
  auto call = from_signature(program, signature, inputs, outputs);
  for (const auto& node : program.graph().at("nodes")) call.nodes.push_back(&node);
  return call;
}

void add_tensor_names(const json& arguments, Names& names) {
  for (const auto& argument : arguments) {
    const json& value = argument.contains("arg") ? argument["arg"] : argument;
    if (value.contains("as_tensors") || value.contains("as_optional_tensors"))
      add_tensor_names(content_of(value), names);
    const json& tensor = value.contains("as_tensor") ? content_of(value) : value;
    if (tensor.contains("name") && std::ranges::count(names, tensor["name"].get<std::string>()) == 0)
      names.push_back(tensor["name"]);
  }
}

/// A call with one tensor in and one out needs no signature.
CallSpec inferred(const Program& program, const std::string& layer, const std::vector<const json*>& nodes,
                  std::size_t calls) {
  const std::set<const json*> inside(nodes.begin(), nodes.end());
  Names taken;
  Names made;
  Names used_outside;
  for (const auto& node : program.graph().at("nodes")) {
    if (inside.contains(&node)) add_tensor_names(node.at("outputs"), made);
    add_tensor_names(node.at("inputs"), inside.contains(&node) ? taken : used_outside);
  }
  add_tensor_names(program.graph().at("outputs"), used_outside);
  for (const auto& lifted : program.lifted) std::erase(taken, lifted.value);
  std::erase_if(taken, [&](const auto& name) { return std::ranges::count(made, name) > 0; });
  std::erase_if(made, [&](const auto& name) { return std::ranges::count(used_outside, name) == 0; });

  if (calls != 1 || taken.size() != 1 || made.size() != 1) {
    throw Error(
        std::format("the .pt2 does not record how layer `{}` is called, and that is ambiguous: it has {}, {} and {}",
                    layer, count_of(calls, "call"), count_of(taken.size(), "input"), count_of(made.size(), "output")),
        std::format("export with `preserve_module_call_signature=(\"{}\",)`, or export that layer by itself", layer));
  }
  const auto tensor = [](const std::string& name) { return json{{"as_tensor", {{"name", name}}}}; };
  return {.arguments = {{.key = "input", .leaf = tensor(taken[0])}}, .result = {.leaf = tensor(made[0])}};
}

void add_leaves(const Tree& tree, const std::string& name, const std::string& python, std::vector<Leaf>& leaves) {
  if (tree.kind == Kind::Leaf) leaves.push_back({name, python, tree.leaf});
  for (std::size_t i = 0; i < tree.members.size(); ++i) {
    const json& key = tree.members[i].key;
    const auto text = key.is_string() ? key.get<std::string>() : key.dump();
    add_leaves(tree.members[i], child_name(name, text),
               child_name(python, tree.fields.empty() ? text : tree.fields.at(i)), leaves);
  }
}

c10::TypePtr common_type(const std::vector<c10::TypePtr>& types) {
  if (types.empty()) return c10::TensorType::get();
  std::ostringstream why_not;
  return c10::unifyTypeList(types, why_not).value_or(c10::AnyType::get());
}

/// TorchScript's lists hold one type, so a mixed list becomes a tuple.
bool is_uniform_list(const Tree& tree, const std::vector<c10::TypePtr>& types) {
  return tree.kind == Kind::List && common_type(types)->kind() != c10::TypeKind::AnyType;
}

Value* insert_key(graph::Graph& graph, const json& key) {
  return graph.insertConstant(key.is_string() ? c10::IValue(key.get<std::string>()) : key.get<std::int64_t>());
}

/// A member that was None may be left out. A further one would be accepted and ignored, so it is refused.
Values members_of_dictionary(graph::Graph& graph, const Tree& tree, Value* dictionary) {
  Names keys;
  Values members;
  Value* expected = graph.insertConstant(std::ssize(tree.members));
  for (const auto& member : tree.members) {
    keys.push_back(member.key.is_string() ? std::format("'{}'", member.key.get<std::string>()) : member.key.dump());
    Value* key = insert_key(graph, member.key);
    const bool was_none = type_of(member)->kind() == c10::TypeKind::NoneType;
    members.push_back(graph::insert(graph, was_none ? "aten::get" : "aten::__getitem__", {dictionary, key}));
    if (!was_none) continue;
    Value* is_absent =
        graph::insert(graph, "aten::__not__", {graph::insert(graph, "aten::__contains__", {dictionary, key})});
    expected = graph::insert(graph, "aten::sub", {expected, graph::insert(graph, "aten::Int", {is_absent})});
  }
  insert_assertion(graph, graph::insert(graph, "aten::eq", {graph::insert(graph, "aten::len", {dictionary}), expected}),
                   "the model was exported only for inputs where a dictionary has just the keys " + join(keys, ", "));
  return members;
}

}  // namespace

CallSpec find_call(const Program& program, const std::string& layer) {
  const json& calls = program.model.at("graph_module").at("module_call_graph");
  if (layer.empty()) return whole_model(program, calls.at(0).at("signature"));

  Names ids;
  std::vector<const json*> first_call;
  for (const auto& node : program.graph().at("nodes")) {
    const auto stack = layer_calls(node);
    const auto frame = std::ranges::find(stack, layer, &LayerCall::layer);
    if (frame == stack.end()) continue;
    if (std::ranges::count(ids, frame->id) == 0) ids.push_back(frame->id);
    if (frame->id == ids.front()) first_call.push_back(&node);
  }
  const auto entry = std::ranges::find_if(calls, [&](const json& each) { return each.at("fqn") == layer; });
  const json signature = entry == calls.end() ? json() : entry->at("signature");
  auto call = signature.is_null() ? inferred(program, layer, first_call, ids.size())
                                  : from_signature(program, signature, signature.at("inputs"), signature.at("outputs"));
  call.nodes = std::move(first_call);
  return call;
}

std::vector<Leaf> leaves_of(const std::vector<Tree>& arguments) {
  std::vector<Leaf> leaves;
  add_leaves({.kind = Kind::Dict, .members = arguments}, "", "", leaves);
  return leaves;
}

c10::TypePtr type_of(const Tree& tree) {
  if (tree.kind == Kind::Leaf) {
    if (const auto literal = literal_value(tree.leaf)) return literal->type();
    const auto& tag = tag_of(tree.leaf);
    if (tag == "as_sym_int") return c10::IntType::get();
    if (tag == "as_sym_float") return c10::FloatType::get();
    if (tag == "as_sym_bool") return c10::BoolType::get();
    return c10::TensorType::get();
  }
  std::vector<c10::TypePtr> types;
  std::ranges::transform(tree.members, std::back_inserter(types), type_of);
  if (is_uniform_list(tree, types)) return c10::ListType::create(common_type(types));
  if (tree.kind != Kind::Dict) return c10::TupleType::create(types);
  const bool has_number_keys = !tree.members.empty() && tree.members.front().key.is_number();
  return c10::DictType::create(has_number_keys ? c10::TypePtr(c10::IntType::get()) : c10::StringType::get(),
                               common_type(types));
}

void unpack(graph::Graph& graph, const Tree& tree, Value* value,
            const std::function<void(const json&, Value*)>& visit) {
  const auto type = type_of(tree);
  if (*value->type() != *type && type->kind() != c10::TypeKind::NoneType)
    value = graph.insertUncheckedCast(value, type);
  if (tree.kind == Kind::Leaf) {
    visit(tree.leaf, value);
    return;
  }
  Values members;
  if (tree.kind == Kind::Dict) {
    members = members_of_dictionary(graph, tree, value);
  } else if (!tree.members.empty()) {
    const bool is_list = type->kind() == c10::TypeKind::ListType;
    members =
        graph.insertNode(is_list ? graph.createListUnpack(value, tree.members.size()) : graph.createTupleUnpack(value))
            ->outputs()
            .vec();
  }
  for (std::size_t i = 0; i < members.size(); ++i) unpack(graph, tree.members[i], members[i], visit);
}

Value* pack(Importer& importer, const Tree& tree) {
  if (tree.kind == Kind::Leaf) return importer.value(tree.leaf);
  graph::Graph& graph = importer.graph();
  const auto type = type_of(tree);
  Values keys;
  Values members;
  for (const auto& member : tree.members) {
    if (tree.kind == Kind::Dict) keys.push_back(insert_key(graph, member.key));
    members.push_back(pack(importer, member));
  }
  if (tree.kind == Kind::Dict)
    return graph.insertNode(graph.createDict(type->containedType(0), type->containedType(1), keys, members))->output();
  return graph
      .insertNode(type->cast<c10::ListType>() ? graph.createList(type->containedType(0), members)
                                              : graph.createTuple(members))
      ->output();
}

}  // namespace kiln::pt2
