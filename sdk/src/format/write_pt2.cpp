// Writes a .pt2 with its graph unchanged and new weights. An older layout comes out in the current one.
#include <algorithm>
#include <format>

#include <kiln/format/format.hpp>
#include <kiln/support/tensors.hpp>

#include "files/zip_writer.hpp"
#include "pt2/exported.hpp"
#include "support/libtorch/dtypes.hpp"
#include "support/pattern.hpp"

namespace kiln {
namespace {

using pt2::json;

const pt2::Program& source_of(const Model& model) {
  const Architecture* whole = model.is_specialised() ? model.architecture().origin() : &model.architecture();
  const auto* exported = dynamic_cast<const pt2::Exported*>(whole);
  if (model.capture() != Capture::Exported) {
    throw Error("only a model that came from a .pt2 can be saved as one",
                "capture it with torch.export, or save \"torchscript\"");
  }
  const auto is_encoded = [](const Weight& weight) { return weight.encoded.has_value(); };
  if (!exported || !model.rewrites().empty() || std::ranges::any_of(model.weights(), is_encoded)) {
    throw Error("a .pt2 is saved with its graph unchanged, but an earlier stage has changed the graph",
                "save it before that stage, or save \"torchscript\"");
  }
  return exported->program();
}

/// Returns whether any device was another.
bool move_to_cpu(json& value) {
  if (value.is_object() && value.size() == 2 && value.contains("type") && value.contains("index")) {
    return std::exchange(value, {{"type", "cpu"}, {"index", nullptr}})["type"] != "cpu";
  }
  bool moved = false;
  if (value.is_structured()) {
    for (auto& member : value) moved = move_to_cpu(member) || moved;
  }
  return moved;
}

/// torch 2.6 had no such flag, and later releases misread a higher-order operator's one output without it.
void mark_outputs_as_unwrapped(json& value) {
  if (value.is_object() && value.contains("outputs") && value.value("target", json()).is_string())
    value.emplace("is_hop_single_tensor_return", true);
  if (value.is_structured()) std::ranges::for_each(value, mark_outputs_as_unwrapped);
}

void strip_source_folders(json& value) {
  if (value.is_object() && value.contains("stack_trace") && value["stack_trace"].is_string())
    value["stack_trace"] = with_bare_frames(value["stack_trace"].get<std::string>());
  if (value.is_structured()) std::ranges::for_each(value, strip_source_folders);
}

/// The sample inputs with zeros for their values. PyTorch checks a program's guards only if it has samples.
std::string blanked(const Bytes& samples) {
  if (samples.view.empty()) return {};
  ZipArchive archive(samples);
  archive.enter_folder_of("data.pkl");
  std::string bytes;
  caffe2::serialize::PyTorchStreamWriter zip([&](const void* data, std::size_t size) {
    bytes.append(static_cast<const char*>(data), size);
    return size;
  });
  const auto pickled = archive.read("data.pkl");
  zip.writeRecord("data.pkl", pickled.view.data(), pickled.view.size());
  for (const auto& [key, storage] : archive.read_folder("data/"))
    zip.writeRecord("data/" + key, std::string(storage.view.size(), '\0').data(), storage.view.size());
  zip.writeEndOfFile();
  return bytes;
}

json symbolic(at::IntArrayRef numbers) {
  auto list = json::array();
  for (const auto number : numbers) list.push_back({{"as_int", number}});
  return list;
}

/// One folder of raw storages, and its table.
class Payloads {
 public:
  Payloads(ZipWriter& zip, std::string kind, std::string stem)
      : zip_(zip), kind_(std::move(kind)), stem_(std::move(stem)) {}

  void add(const std::string& name, const at::Tensor& value, bool is_parameter, bool requires_grad) {
    // The graph was captured for these strides, which `Model::set` keeps.
    const auto tensor = value.is_non_overlapping_and_dense() ? value : value.contiguous();
    const auto [path, is_new] = paths_.emplace(identity_of(value), std::format("{}_{}", stem_, paths_.size()));
    if (is_new)
      zip_.add(std::format("data/{}/{}", kind_, path->second), bytes_of(tensor.as_strided({tensor.numel()}, {1})));
    const json meta{{"dtype", json::parse(spell_dtype(&DtypeSpelling::pt2, tensor.scalar_type()))},
                    {"sizes", symbolic(tensor.sizes())},
                    {"strides", symbolic(tensor.strides())},
                    {"storage_offset", {{"as_int", 0}}},
                    {"requires_grad", requires_grad},
                    {"device", {{"type", "cpu"}, {"index", nullptr}}},
                    {"layout", 7}};
    config_[name] = {
        {"path_name", path->second}, {"is_param", is_parameter}, {"use_pickle", false}, {"tensor_meta", meta}};
  }

  void finish() {
    zip_.add(std::format("data/{0}/model_{0}_config.json", kind_), nlohmann::ordered_json{{"config", config_}}.dump());
  }

 private:
  ZipWriter& zip_;
  std::string kind_;
  std::string stem_;
  std::map<TensorIdentity, std::string> paths_;
  nlohmann::ordered_json config_ = nlohmann::ordered_json::object();
};

}  // namespace

void write_pt2(const std::filesystem::path& path, const Model& model, const Metadata& metadata) {
  const auto& program = source_of(model);
  ZipWriter zip(path);
  zip.require_version(6);

  // The graph has no place for masks, so they are made permanent.
  std::map<std::string, at::Tensor> masked;
  for (const auto& weight : model.weights()) {
    if (weight.is_first_of_tie()) masked[weight.name] = weight.effective();
  }

  Payloads weights(zip, "weights", "weight");
  Payloads constants(zip, "constants", "tensor");
  for (const auto& lifted : program.lifted) {
    const Weight* weight = lifted.is_weight() ? &model.weight(lifted.name) : nullptr;
    (weight && lifted.is_persistent ? weights : constants)
        .add(lifted.name, weight ? masked.at(weight->tie) : lifted.tensor, lifted.kind == "parameter",
             weight && weight->requires_grad);
  }
  weights.finish();
  constants.finish();

  json description = program.model;
  const bool was_elsewhere = move_to_cpu(description);
  mark_outputs_as_unwrapped(description);
  strip_source_folders(description);
  zip.add("models/model.json", description.dump());
  zip.add("data/sample_inputs/model.pt", was_elsewhere ? "" : blanked(program.sample_inputs));
  zip.add(pt2::blank_samples_mark, "");

  auto extra = metadata;
  for (const auto& [name, content] : extra_files(program.archive)) extra.emplace(name, content.view);
  for (const auto& [name, content] : extra) zip.add("extra/" + name, content);
  zip.add("archive_format", "pt2");
  zip.add("archive_version", "0");
  zip.close();
}

}  // namespace kiln
