#include <algorithm>
#include <format>

#include <kiln/format/contents.hpp>
#include <kiln/format/format.hpp>
#include <kiln/support/folders.hpp>
#include <kiln/support/overloaded.hpp>
#include <kiln/support/registry.hpp>
#include <kiln/support/tensors.hpp>

#include "files/readers.hpp"
#include "format/packed_weights.hpp"
#include "format/signature.hpp"
#include "model/architecture.hpp"

namespace kiln {
namespace {

namespace fs = std::filesystem;

Literal abridged(std::string_view text) {
  constexpr std::size_t longest = 200;
  return {text.size() > longest ? std::format("{} of text or data", format_bytes(text.size())) : std::string(text)};
}

Literal literal_of(const Datum& datum) {
  return std::visit(Overloaded{
                        [](const auto& number) { return Literal{number}; },
                        [](const std::string& text) { return abridged(text); },
                        [](Datum::None) { return Literal{"None"}; },
                        [](const Datum::Binary& data) { return Literal{count_of(data.bytes.size(), "byte")}; },
                        [](const Datum::Builtin& builtin) { return Literal{builtin.name}; },
                        [](const Datum::Opaque& opaque) { return Literal{opaque.description}; },
                        [](const Datum::Mapping&) { return Literal{Literal::Table()}; },
                        [](const at::Tensor& one) {
                          return one.is_floating_point() ? Literal{one.item<double>()}
                                                         : Literal{one.item<std::int64_t>()};
                        },
                        [](const Datum::Sequence& sequence) {
                          constexpr std::size_t longest = 16;
                          if (sequence.items.size() > longest) return Literal{count_of(sequence.items.size(), "item")};
                          Literal::List list;
                          for (const auto& item : sequence.items) list.push_back(literal_of(item));
                          return Literal{list};
                        },
                    },
                    datum.value);
}

/// Sorts a stored value into weights and other entries. A lone number counts as a weight only among weights.
void add_stored(const Datum& datum, const std::string& name, bool is_among_weights, Contents& contents) {
  const auto members = datum.members();
  const auto is_array = [](const Datum* each) { return each->as<at::Tensor>() && each->as<at::Tensor>()->dim() > 0; };
  const auto is_nested = [&](const Datum* each) { return each->as<at::Tensor>() || !each->members().empty(); };
  if (const auto* tensor = datum.as<at::Tensor>();
      tensor && (is_among_weights || is_array(&datum) || tensor->is_complex())) {
    contents.weights.emplace_back(name.empty() ? "tensor" : name, *tensor);
  } else if (datum.find("param_groups") && datum.find("state")) {
    contents.entries.emplace_back(name,
                                  Literal{"an optimizer's state, of " + count_of(tensors_in(datum).size(), "tensor")});
  } else if (datum.as<Datum::Mapping>() || std::ranges::any_of(std::views::values(members), is_nested)) {
    const bool has_weights = std::ranges::any_of(std::views::values(members), is_array);
    for (const auto& [key, member] : members) add_stored(*member, child_name(name, key), has_weights, contents);
  } else {
    contents.entries.emplace_back(name, literal_of(datum));
  }
}

Contents::Method describe_method(const Model& model, const std::string& name) {
  Contents::Method method{name};
  const auto recorded = model.recorded_inputs({.method = name});
  for (const auto& argument : model.signature({.method = name})) {
    const auto before = method.inputs.size();
    for (const auto& [spec, sample, sizes, is_inherited, may_be_zero] : recorded) {
      if (!is_within(spec.name, argument.name()) || !spec.dtype) continue;
      std::vector<Dimension> as_traced;
      for (const auto size : sizes) as_traced.push_back({.offset = size});
      method.inputs.push_back({spec.name, *spec.dtype, spec.shape.value_or(as_traced)});
    }
    if (method.inputs.size() == before) method.inputs.push_back({argument.name(), argument.type()->annotation_str()});
  }
  method.accepts = accepted_sizes(model, {.method = name}, shapes_of(recorded));
  return method;
}

void add_extra_files(const ZipArchive& archive, Contents& contents) {
  for (const auto& [name, bytes] : extra_files(archive)) {
    if (name != signature_file) {
      if (!is_part_of_record(name)) contents.entries.emplace_back(name, abridged(bytes.view));
      continue;
    }
    auto verified = parse_signature(bytes.view);
    const auto own = std::ranges::find(contents.methods, verified.name, &Contents::Method::name);
    if (verified.accepts.empty() && own != contents.methods.end()) verified.accepts = own->accepts;
    std::erase_if(contents.methods, [&](const auto& method) { return method.name == verified.name; });
    contents.methods.insert(contents.methods.begin(), verified);
  }
}

Contents model_contents(const fs::path& path, ZipArchive archive) {
  const auto model = Model::load(path);
  const bool is_exported = model.capture() == Capture::Exported;
  Contents contents{.format = is_exported ? "pt2" : "torchscript", .layers = model.layers()};
  contents.entries.emplace_back("capture", Literal{is_exported                          ? "exported"
                                                   : model.capture() == Capture::Traced ? "traced"
                                                                                        : "scripted"});
  if (!is_exported) contents.entries.emplace_back("mode", Literal{model.mode() == Mode::Train ? "train" : "eval"});
  for (const auto& name : model.methods()) contents.methods.push_back(describe_method(model, name));
  for (const auto& weight : model.weights()) contents.weights.emplace_back(weight.name, weight.value);
  std::ranges::move(packed_weights(model.architecture().tree()), std::back_inserter(contents.weights));
  for (const auto* marker : {"constants.pkl", "serialized_exported_program.json", "archive_format"})
    archive.enter_folder_of(marker);
  reading(path, [&] { add_extra_files(archive, contents); });
  return contents;
}

Contents data_contents(const fs::path& path, const char* format) {
  Contents contents{format};
  add_stored(read_data(path), "", format != std::string_view("checkpoint"), contents);
  return contents;
}

/// The format of the file's extension is asked first, which spares loading the others.
std::optional<Contents> contents_by_plugin(const fs::path& path) {
  auto names = registry::names("format");
  std::ranges::stable_partition(
      names, [&](const auto& name) { return name == registry::name_for_alias("format", path.extension()); });
  for (const auto& name : names) {
    if (auto contents = registry::create<Format>("format", name)->inspect(path)) {
      contents->format = name;
      return contents;
    }
  }
  return std::nullopt;
}

}  // namespace

Contents contents_of(const fs::path& path) {
  if (places::is_folder(path)) {
    const auto published = has_manifest(path) ? contents_by_plugin(path) : std::nullopt;
    if (published) return *published;
    if (has_manifest(path) && !places::is_file(weights_file(path)))
      throw Error(display(path) + " is of a format that no installed plugin can inspect",
                  "name its plugin with `--plugin-path`");
    return data_contents(path, "shards");
  }
  const auto file = map_file(path);
  FileKind kind{};
  try {
    kind = reading(path, [&] { return identify(file); });
  } catch (const Error&) {
    if (auto contents = reading(path, [&] { return contents_by_plugin(path); })) return std::move(*contents);
    throw;
  }
  switch (kind) {
    case FileKind::TorchScript:
    case FileKind::Pt2: return model_contents(path, ZipArchive(file));
    case FileKind::Npy: return data_contents(path, "npy");
    case FileKind::Npz: return data_contents(path, "npz");
    case FileKind::ShardIndex: return data_contents(path, "shards");
    case FileKind::Safetensors: break;
    default: return data_contents(path, "checkpoint");
  }
  auto contents = data_contents(path, "safetensors");
  for (const auto& [key, text] : read_safetensors_metadata(file)) contents.entries.emplace_back(key, abridged(text));
  return contents;
}

}  // namespace kiln
