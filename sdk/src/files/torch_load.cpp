// Reads what torch.save writes: gives meaning to the calls in a pickle, and finds the storages beside it.
#include <algorithm>
#include <map>
#include <set>

#include <kiln/files/state_dict.hpp>

#include "files/pickled_tensors.hpp"
#include "files/readers.hpp"
#include "files/stored_tensor.hpp"
#include "support/libtorch/dtypes.hpp"

namespace kiln {
namespace {

using pickle::Kind;
using pickle::Object;
using Mapping = Datum::Mapping;

class Interpreter {
 public:
  explicit Interpreter(Storages storages) : storages_(std::move(storages)) {}

  Datum convert(const Object& object) {
    spend(object);
    if (open_.size() >= limits::nesting) return opaque("a value that is nested too deeply");
    if (!open_.insert(&object).second) return opaque("a value that contains itself");
    auto datum = convert_open(object);
    open_.erase(&object);
    return datum;
  }

 private:
  static Datum opaque(std::string description) { return {Datum::Opaque{std::move(description)}}; }

  void spend(const Object& object) const {
    const auto width = [](const Object* part) { return part ? part->items.size() + part->entries.size() : 0; };
    storages_.allowance->visit(1 + width(object.arguments) + width(object.state));
    storages_.allowance->copy(object.text.size() + object.callee().size());
  }

  Datum convert_open(const Object& object) {
    if (auto tensor = pickled_tensor(object, storages_)) {
      if (const auto* unreadable = tensor->as<Datum::Opaque>())
        storages_.allowance->copy(unreadable->description.size());
      return std::move(*tensor);
    }
    if (auto bytes = pickled_bytes(object, *storages_.allowance)) return {Datum::Binary{std::move(*bytes)}};
    switch (object.kind) {
      case Kind::None: return {};
      case Kind::Bool: return {object.integer != 0};
      case Kind::Int: return {object.integer};
      case Kind::Float: return {object.real};
      case Kind::Text: return {std::string(object.text)};
      case Kind::List:
      case Kind::Tuple: return {sequence(object.items, object.kind == Kind::Tuple)};
      case Kind::Set: return {Datum::Builtin{"builtins.set", {Datum{sequence(object.items)}}}};
      case Kind::Dict: return {mapping(object)};
      case Kind::Global: return global(std::string(object.text));
      case Kind::Call: return call(object);
      case Kind::BigInt: return opaque("an integer of more than 64 bits");
      default: return opaque("a reference to something outside the file");
    }
  }

  Datum::Sequence sequence(const std::vector<const Object*>& items, bool is_tuple = false) {
    Datum::Sequence result{.is_tuple = is_tuple};
    for (const auto* item : items) result.items.push_back(convert(*item));
    return result;
  }

  Mapping mapping(const Object& object, Mapping result = {}) {
    for (std::size_t i = 0; i < object.entries.size(); i += 2) {
      result.entries.emplace_back(convert(*object.entries[i]), convert(*object.entries[i + 1]));
    }
    return result;
  }

  static Datum global(const std::string& name) {
    const bool is_dtype = parent_name(name) == "torch" && find_dtype(&DtypeSpelling::torch, leaf_name(name));
    return is_dtype ? Datum{Datum::Builtin{name, {}}} : opaque("the Python name " + name);
  }

  Datum call(const Object& object) {
    static const std::set<std::string_view> builtins{"builtins.set", "builtins.complex", "torch.Size", "torch.device"};
    const auto callee = object.callee();
    const auto& arguments = object.arguments->items;
    if (builtins.contains(callee) && !arguments.empty()) {
      return {Datum::Builtin{std::string(callee), sequence(arguments).items}};
    }
    if (callee == "collections.Counter") return {mapping(object.argument(0), {.kind = Mapping::Kind::Counter})};
    if (callee == "collections.OrderedDict") return {ordered_dictionary(object)};
    if (callee == "collections.defaultdict" || !object.entries.empty()) return {mapping(object)};
    if (callee == "collections.deque" || !object.items.empty()) return {sequence(object.items)};
    if (callee == "torch.torch_version.TorchVersion" || callee.starts_with("torch.jit._pickle."))
      return convert(object.argument(0));
    if (callee.starts_with("pathlib.")) {
      std::filesystem::path path;
      for (const auto* part : arguments) {
        spend(*part);
        path /= part->text;
      }
      return {path.string()};
    }
    return instance(object, callee.empty() ? "unknown class" : std::string(callee));
  }

  Mapping ordered_dictionary(const Object& object) {
    auto result = mapping(object, object.arguments->items.empty() ? Mapping() : from_pairs(object.argument(0)));
    const bool has_attributes = object.state && object.state->kind == Kind::Dict;
    if (const Object* metadata = has_attributes ? object.state->entry("_metadata") : nullptr)
      add_metadata(result, convert(*metadata));
    return result;
  }

  /// Python 2 passed an ordered dictionary its pairs.
  Mapping from_pairs(const Object& pairs) {
    Mapping result;
    for (const auto* pair : pairs.items) result.entries.emplace_back(convert(pair->item(0)), convert(pair->item(1)));
    return result;
  }

  Datum instance(const Object& object, const std::string& type) {
    if (object.state && object.state->kind == Kind::Dict) {
      if (type == "argparse.Namespace" || type == "types.SimpleNamespace") return {mapping(*object.state)};
      Mapping attributes{.kind = Mapping::Kind::Object, .type = type};
      if (object.state->entry("_modules") || type.starts_with("__torch__.")) {
        add_weights(object, "", attributes, 0);
        return {std::move(attributes)};
      }
      // Such objects often all point at each other, so each is shown once.
      if (shown_.insert(&object).second) return {mapping(*object.state, std::move(attributes))};
    }
    return opaque("an object of " + type);
  }

  /// Adds what `state_dict` would hold for a pickled module.
  void add_weights(const Object& module, const std::string& prefix, Mapping& weights, std::size_t depth) {
    if (!module.state) return;
    if (depth > limits::nesting) throw Error("a module contains itself");
    spend(module);
    const Object& state = *module.state;
    const auto transient = non_persistent_buffers(state);
    const bool is_scripted = module.callee().starts_with("__torch__.");
    const auto groups = is_scripted
                            ? std::vector{&state}
                            : std::vector{state.entry("_parameters"), state.entry("_buffers"), state.entry("_modules")};
    for (const Object* group : groups) {
      for (std::size_t i = 0; group && i < group->entries.size(); i += 2) {
        const auto key = group->entries[i]->text;
        const Object& member = *group->entries[i + 1];
        storages_.allowance->visit(1);
        storages_.allowance->copy(prefix.size() + key.size());
        if (transient.contains(key)) continue;
        if (auto tensor = pickled_tensor(member, storages_)) {
          weights.entries.emplace_back(Datum{child_name(prefix, key)}, std::move(*tensor));
        } else {
          add_weights(member, child_name(prefix, key), weights, depth + 1);
        }
      }
    }
  }

  std::set<std::string_view> non_persistent_buffers(const Object& state) const {
    const Object* set = state.entry("_non_persistent_buffers_set");
    if (!set) return {};
    std::set<std::string_view> names;
    for (const auto* name : (set->kind == Kind::Call ? set->argument(0) : *set).items) {
      spend(*name);
      names.insert(name->text);
    }
    return names;
  }

  Storages storages_;
  std::set<const Object*> open_;
  std::set<const Object*> shown_;
};

Datum interpret(const pickle::Pickle& pickle, Storages storages) {
  return Interpreter(std::move(storages)).convert(pickle.root());
}

}  // namespace

Datum read_torch_save(ZipArchive archive, Allowance& allowance) {
  archive.enter_folder_of("data.pkl");
  const auto bytes = archive.read("data.pkl");
  Cursor cursor(bytes.view);
  const auto storages = archive.read_folder("data/");
  const auto by_key = [&](const std::string& key) {
    return storages.contains(key) ? storages.at(key) : archive.read("data/" + key);  // Which says that it is missing.
  };
  const bool big_endian = archive.contains("byteorder") && archive.read("byteorder").view == "big";
  return interpret(pickle::Pickle(cursor), {&allowance, by_key, big_endian});
}

Datum read_shapes(const Bytes& pickled) {
  Cursor cursor(pickled.view);
  Allowance allowance(pickled.view.size());
  return interpret(pickle::Pickle(cursor), {&allowance});
}

Datum read_legacy(const Bytes& file, Allowance& allowance) {
  Cursor cursor(file.view);
  const pickle::Pickle magic_number(cursor);
  const pickle::Pickle protocol(cursor);
  const pickle::Pickle machine(cursor);
  const pickle::Pickle content(cursor);
  const pickle::Pickle keys(cursor);

  // A storage's length counts elements, whose size only the ids in the content give.
  std::map<std::string_view, at::ScalarType> dtypes;
  for (const auto& object : content.objects()) {
    if (object.kind != Kind::PersistentId || object.target->item(0).text != "storage") continue;
    dtypes[object.target->item(2).text] = storage_dtype(*object.target);
  }
  std::map<std::string, Bytes> storages;
  for (const auto* key : keys.root().items) {
    if (!dtypes.contains(key->text)) throw Error("it holds a storage that nothing refers to");
    const auto size = dense_size({.dtype = dtypes[key->text], .sizes = {cursor.read<std::int64_t>()}});
    storages[std::string(key->text)] = {cursor.take(size), file.owner};
  }
  return interpret(content, {&allowance, [&](const std::string& key) { return storages[key]; }});
}

Datum read_plain_pickle(const Bytes& file, Allowance& allowance) {
  Cursor cursor(file.view);
  return interpret(pickle::Pickle(cursor), {&allowance, [](const std::string&) { return Bytes{}; }});
}

}  // namespace kiln
