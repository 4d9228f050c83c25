#include "pt2/program.hpp"

#include <algorithm>
#include <format>

#include <ATen/ATen.h>

#include <kiln/support/tensors.hpp>

#include "files/readers.hpp"
#include "files/stored_tensor.hpp"

namespace kiln::pt2 {
namespace {

struct SchemaVersion {
  int major = 0, minor = 0;
  auto operator<=>(const SchemaVersion&) const = default;
};

constexpr SchemaVersion oldest_schema{8, 2};
constexpr SchemaVersion newest_schema{8, 20};

void check_schema(const json& model) {
  const json& written = model.at("schema_version");
  const auto version =
      written.is_object() ? SchemaVersion{written.at("major"), written.at("minor")} : SchemaVersion{written};
  if (version >= oldest_schema && version <= newest_schema) return;
  throw Error(
      std::format("its export schema is version {}.{}, and this kiln reads {}.{} to {}.{}", version.major,
                  version.minor, oldest_schema.major, oldest_schema.minor, newest_schema.major, newest_schema.minor),
      version < oldest_schema ? "export the model again with torch 2.6 or later"
                              : "upgrade kiln, or export the model again with torch 2.14 or earlier");
}

/// torch 2.6 wrote non-finite numbers as bare words, which JSON does not have. Later releases quote them.
std::string quote_non_finite(std::string_view text) {
  std::string quoted;
  bool in_string = false;
  while (!text.empty()) {
    std::size_t length = in_string && text.front() == '\\' ? 2 : 1;
    std::string_view quote;
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
      if (in_string || !text.starts_with(word)) continue;
      length = word.size();
      quote = "\"";
    }
    if (text.front() == '"') in_string = !in_string;
    quoted.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(std::min(length, text.size()));
  }
  return quoted;
}

std::vector<std::int64_t> hints(const json& sizes) {
  std::vector<std::int64_t> numbers;
  for (const auto& size : sizes) numbers.push_back(size_hint(size));
  return numbers;
}

TensorLayout layout_of(const json& meta) {
  return {.dtype = dtype_of(meta.at("dtype")),
          .sizes = hints(meta.at("sizes")),
          .strides = hints(meta.at("strides")),
          .offset = size_hint(meta.at("storage_offset"))};
}

at::Tensor without_data(const TensorLayout& layout) {
  return at::empty_strided(layout.sizes, layout.strides.value(), at::device(at::kMeta).dtype(layout.dtype));
}

using Tensors = std::map<std::string, at::Tensor>;

/// Up to torch 2.8: a dictionary in a nested torch.save.
Tensors read_pickled(const Bytes& file) {
  const auto found = file.view.empty() ? NamedTensors() : tensors_in(read_data(file));
  return {found.begin(), found.end()};
}

/// From torch 2.9: raw storages, and a table of the tensors in them.
Tensors read_payloads(const ZipArchive& archive, const std::string& kind) {
  const auto folder = "data/" + kind + "/";
  if (archive.contains(folder + "model.pt")) return read_pickled(archive.read(folder + "model.pt"));
  Tensors tensors;
  const auto config = parse_json<json>(archive.read(folder + "model_" + kind + "_config.json").view);
  auto storages = archive.read_folder(folder);
  for (const auto& [name, payload] : config.at("config").items()) {
    if (payload.at("tensor_meta").is_null()) continue;
    const std::string path = payload.at("path_name");
    if (!storages.contains(path)) storages[path] = archive.read(folder + path);
    const auto layout = layout_of(payload.at("tensor_meta"));
    if (storages[path].view.empty() && dense_size(layout) > 0) {
      tensors[name] = without_data(layout);
    } else if (!payload.at("use_pickle").get<bool>()) {
      tensors[name] = tensor_in(storages[path], layout);
    } else if (const auto pickled = read_data(storages[path]); pickled.as<at::Tensor>()) {
      tensors[name] = *pickled.as<at::Tensor>();
    }
  }
  return tensors;
}

std::vector<LiftedTensor> lift(const Program& program, const Tensors& weights, Tensors constants) {
  std::vector<LiftedTensor> found;
  for (const auto& spec : program.input_specs()) {
    const auto& kind = tag_of(spec);
    if (kind == "user_input" || kind == "constant_input") continue;
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") {
      throw Error(std::format("its graph takes a `{}`, which only Python can supply", kind),
                  "trace or script the model instead");
    }
    const json& content = content_of(spec);
    const std::string value = content.at("arg").at("name");
    const std::string name = content.at(kind + "_name");
    const json& meta = program.graph().at("tensor_values").at(value);
    const auto stored = weights.contains(name) ? weights.at(name) : constants[name];
    found.push_back({value, name, kind, content.value("persistent", true),
                     kind == "parameter" && meta.at("requires_grad"),
                     stored.defined() ? stored : without_data(layout_of(meta))});
  }
  // torch 2.6 gives all the inputs of a tied weight one name, though it stores every name.
  for (const auto& [name, tensor] : weights) {
    if (std::ranges::count(found, name, &LiftedTensor::name) > 0) continue;
    const auto tied =
        std::ranges::find(found, identity_of(tensor), [](const auto& each) { return identity_of(each.tensor); });
    if (tied != found.end()) found.push_back({"", name, tied->kind, true, tied->requires_grad, tensor});
  }
  return found;
}

}  // namespace

Program::Program(const Bytes& file) : archive(file) {
  if (archive.enter_folder_of("serialized_exported_program.json")) {
    model = parse_json<json>(quote_non_finite(archive.read("serialized_exported_program.json").view));
    check_schema(model);
    lifted = lift(*this, read_pickled(archive.read("serialized_state_dict.pt")),
                  read_pickled(archive.read("serialized_constants.pt")));
    sample_inputs = archive.read("serialized_example_inputs.pt");
    return;
  }
  archive.enter_folder_of("archive_format");
  if (!archive.contains("models/model.json")) {
    throw Error("it holds no exported program named `model`, as a package of compiled code does not",
                "save the program with torch.export.save");
  }
  if (archive.contains("byteorder") && archive.read("byteorder").view == "big")
    throw Error("it was written on a big-endian machine", "export the model again on a little-endian one");
  model = parse_json<json>(archive.read("models/model.json").view);
  check_schema(model);
  lifted = lift(*this, read_payloads(archive, "weights"), read_payloads(archive, "constants"));
  if (archive.contains("data/sample_inputs/model.pt")) sample_inputs = archive.read("data/sample_inputs/model.pt");
}

std::vector<LayerCall> layer_calls(const json& node) {
  std::vector<LayerCall> calls;
  for (const auto& frame : split(node.at("metadata").value("nn_module_stack", ""), ';')) {
    // "id,path,class", where the path may have commas of its own.
    const auto first = frame.find(',');
    const auto last = frame.rfind(',');
    if (first == last) continue;
    const auto path = frame.substr(first + 1, last - first - 1);
    calls.push_back({frame.substr(0, first), path.substr(0, path.find('@')), leaf_name(frame.substr(last + 1))});
  }
  return calls;
}

}  // namespace kiln::pt2
