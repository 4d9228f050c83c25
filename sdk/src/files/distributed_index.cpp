#include "files/distributed_index.hpp"

#include <format>

#include <kiln/support/tensors.hpp>

#include "files/allowance.hpp"
#include "files/pickle.hpp"
#include "files/stored_tensor.hpp"

namespace kiln {
namespace {

class IndexParser {
 public:
  using Object = pickle::Object;

  IndexParser(std::size_t bytes, DistributedIndex& index) : allowance_(bytes), index_(index) {}

  void parse(const Object& root) {
    if (root.callee() != "torch.distributed.checkpoint.metadata.Metadata")
      throw Error("it is no index of `torch.distributed.checkpoint`");
    for_each_entry(field(root, "storage_data"), [&](const Object& key, const Object& place) {
      const Object* offset = optional_field(key, "offset");
      places_[{text(field(key, "fqn")), offset ? sizes(*offset) : Sizes()}] = &place;
    });
    for_each_entry(field(root, "state_dict_metadata"),
                   [&](const Object& key, const Object& description) { add_entry(text(key), description); });
    const Object* paths = optional_field(root, "planner_data");
    if (!paths || paths->entries.empty()) return;
    for_each_entry(*paths, [&](const Object& key, const Object& path) {
      if (const auto entry = index_.find(text(key)); entry != index_.end()) entry->second.path = keys(path);
    });
  }

 private:
  using Sizes = std::vector<std::int64_t>;

  template <class Visit>
  void for_each_entry(const Object& dictionary, const Visit& visit) {
    const auto& entries = dictionary.entries;
    for (std::size_t i = 0; i + 1 < entries.size(); i += 2) visit(*entries[i], *entries[i + 1]);
  }

  const Object* optional_field(const Object& instance, std::string_view name) {
    if (!instance.state) return nullptr;
    allowance_.visit(instance.state->entries.size());
    const Object* value = instance.state->entry(name);
    return value && value->kind != pickle::Kind::None ? value : nullptr;
  }

  const Object& field(const Object& instance, std::string_view name) {
    if (const Object* value = optional_field(instance, name)) return *value;
    throw Error(std::format("its index lacks a `{}`", name), "copy or save the checkpoint again");
  }

  std::string text(const Object& object) {
    if (object.text.size() > limits::name_bytes) throw limits::exceeded("it has a very long name");
    allowance_.visit(1 + object.text.size() / 16);
    return std::string(object.expect(pickle::Kind::Text).text);
  }

  Sizes sizes(const Object& size) {
    const Object& numbers = size.kind == pickle::Kind::Call ? size.argument(0) : size;
    if (numbers.items.size() > limits::dimensions) throw limits::exceeded("a tensor has too many dimensions");
    allowance_.visit(1 + numbers.items.size());
    return numbers.as_ints();
  }

  Names keys(const Object& path) {
    if (path.items.empty() || path.items.size() > limits::nesting)
      throw limits::exceeded("an entry is nested too deeply");
    Names parts;
    for (const Object* part : path.items)
      parts.push_back(part->kind == pickle::Kind::Int ? std::to_string(part->integer) : text(*part));
    allowance_.visit(parts.size());
    return parts;
  }

  at::ScalarType dtype(const Object& properties) {
    const bool is_tuple = properties.state && properties.state->kind == pickle::Kind::Tuple;
    const Object& name = is_tuple ? properties.state->item(0) : field(properties, "dtype");
    return dtype_named(leaf_name(name.expect(pickle::Kind::Global).text));
  }

  void add_entry(const std::string& key, const Object& description) {
    DistributedEntry own{.path = {key}};
    const bool is_tensor = description.callee().ends_with(".TensorStorageMetadata");
    if (is_tensor) {
      own.dtype = dtype(field(description, "properties"));
      own.sizes = sizes(field(description, "size"));
      dense_size({.dtype = *own.dtype, .sizes = own.sizes});
    }
    auto& entry = index_.try_emplace(key, own).first->second;
    if (entry.dtype != own.dtype || entry.sizes != own.sizes)
      throw Error(std::format("its ranks disagree on the type or shape of `{}`", key), "save the checkpoint again");
    if (!is_tensor) {
      entry.pieces.emplace(Sizes(), piece(key, {}, {}));
      return;
    }
    for (const Object* chunk : field(description, "chunks").items) {
      const auto start = sizes(field(*chunk, "offsets"));
      const auto extent = sizes(field(*chunk, "sizes"));
      // A rank that has no rows of a tensor starts where another does.
      if (dense_size({.dtype = *own.dtype, .sizes = extent}) > 0)
        entry.pieces.emplace(start, piece(key, start, extent));
    }
  }

  DistributedEntry::Piece piece(const std::string& key, const Sizes& start, const Sizes& extent) {
    const auto found = places_.find({key, start});
    if (found == places_.end())
      throw Error(std::format("its index has no file for a piece of `{}`", key), "save the checkpoint again");
    const Object& place = *found->second;
    const Object* transforms = optional_field(place, "transform_descriptors");
    return {text(field(place, "relative_path")), field(place, "offset").as_int(), field(place, "length").as_int(),
            transforms && !transforms->items.empty() ? text(transforms->item(0)) : "", extent};
  }

  Allowance allowance_;
  DistributedIndex& index_;
  std::map<std::pair<std::string, Sizes>, const Object*> places_;
};

}  // namespace

void add_to_index(std::string_view pickled, DistributedIndex& index) {
  Cursor cursor(pickled);
  const pickle::Pickle parsed(cursor);
  IndexParser(pickled.size(), index).parse(parsed.root());
}

}  // namespace kiln
