#include "emit/read.hpp"

#include <algorithm>
#include <cmath>
#include <format>
#include <utility>

#include <kiln/support/error.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/text.hpp>

#include "emit/proto.hpp"
#include "emit/wire.hpp"

namespace kiln::onnx {
namespace {

/// Zero for a type that kiln does not compute with.
std::size_t stored_size(std::int32_t type) {
  return std::in_range<std::uint8_t>(type) ? element_size(static_cast<Type>(type)) : 0;
}

using MappedFiles = std::map<std::string, Bytes>;

Bytes external_elements(const proto::TensorProto& tensor, const std::filesystem::path& folder, MappedFiles& files) {
  std::map<std::string, std::string> place{{"offset", "0"}};
  for (const auto& entry : tensor.external_data()) place[entry.key()] = entry.value();
  if (!files.contains(place["location"])) files[place["location"]] = map_file(file_within(folder, place["location"]));
  const auto& file = files[place["location"]];
  const auto offset = std::stoull(place["offset"]);
  return file.slice(offset, place.contains("length") ? std::stoull(place["length"]) : file.view.size() - offset);
}

/// Other writers may use the typed fields, in which anything narrower than 32 bits takes an int32.
Bytes listed_elements(const proto::TensorProto& tensor) {
  std::string bytes;
  const auto append = [&](const auto& numbers) {
    for (const auto number : numbers)
      bytes.append(reinterpret_cast<const char*>(&number), std::min(sizeof number, stored_size(tensor.data_type())));
  };
  append(tensor.float_data());
  append(tensor.double_data());
  append(tensor.int32_data());
  append(tensor.int64_data());
  return Bytes::owning(std::move(bytes));
}

Value stored_value(const proto::TensorProto& tensor, const Bytes& elements) {
  Shape shape;
  auto expected = static_cast<double>(stored_size(tensor.data_type()));
  for (const auto size : tensor.dims()) {
    shape.push_back({size});
    expected *= size < 0 ? NAN : static_cast<double>(size);
  }
  if (expected != static_cast<double>(elements.view.size()))
    throw Error(std::format("its weight `{}` does not have as many bytes as its shape needs", tensor.name()));
  return Value({.type = static_cast<Type>(tensor.data_type()),
                .shape = shape,
                .data = std::make_shared<Data>(Data{elements.view, elements.owner, tensor.name()})});
}

StoredModel::Port stored_port(const proto::ValueInfoProto& info) {
  const auto facts = facts_of(info.type());
  const auto number = static_cast<int>(facts.type);
  const auto item =
      stored_size(number) > 0 ? std::string(name_of(facts.type)) : proto::TensorProto::DataType_Name(number);
  return {info.name(), facts.is_sequence ? std::format("List[{}]", item) : item, facts.shape};
}

/// A model whose initializers have no `raw_data`, and what each of them had there.
struct HollowModel {
  proto::ModelProto model;
  std::vector<std::optional<std::string_view>> raw_data;
};

std::optional<HollowModel> parse_hollow(std::string_view file) try {
  HollowModel hollow;
  const SplitMessage model(file, proto::ModelProto::kGraphFieldNumber);
  bool is_sound = hollow.model.ParseFromString(model.rest) && !model.contents.empty();
  for (const auto& piece : model.contents) {
    const SplitMessage graph(piece, proto::GraphProto::kInitializerFieldNumber);
    is_sound = is_sound && hollow.model.mutable_graph()->MergeFromString(graph.rest);
    for (const auto& initializer : graph.contents) {
      const SplitMessage tensor(initializer, proto::TensorProto::kRawDataFieldNumber);
      is_sound = is_sound && hollow.model.mutable_graph()->add_initializer()->ParseFromString(tensor.rest);
      hollow.raw_data.push_back(tensor.contents.empty() ? std::nullopt : std::optional(tensor.contents.back()));
    }
  }
  release_pages(file);
  return is_sound && hollow.model.ir_version() > 0 ? std::optional(std::move(hollow)) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

/// Leaves out what may differ between two files that compute alike.
std::string outline_of(proto::ModelProto model) {
  model.clear_metadata_props();
  for (auto& tensor : *model.mutable_graph()->mutable_initializer()) tensor.clear_external_data();
  return model.SerializeAsString();
}

}  // namespace

std::optional<StoredModel> read_model(const std::filesystem::path& path) {
  const auto file = map_file(path);
  const auto hollow = parse_hollow(file.view);
  if (!hollow) return std::nullopt;
  const auto* model = &hollow->model;
  const auto& graph = model->graph();
  StoredModel stored{.outline = outline_of(*model)};
  MappedFiles data_files;
  for (std::size_t index = 0; const auto& tensor : graph.initializer()) {
    const auto raw_data = hollow->raw_data[index++];
    if (stored_size(tensor.data_type()) == 0) {
      stored.outline += text_hash(raw_data.value_or(""));
      continue;
    }
    const auto elements = !tensor.external_data().empty() ? external_elements(tensor, path.parent_path(), data_files)
                          : raw_data                      ? Bytes{*raw_data, file.owner}
                                                          : listed_elements(tensor);
    stored.initializers.emplace_back(tensor.name(), stored_value(tensor, elements));
  }
  for (const auto& input : graph.input()) {
    // Early versions list the weights among the inputs.
    if (std::ranges::count(graph.initializer(), input.name(), &proto::TensorProto::name) == 0)
      stored.inputs.push_back(stored_port(input));
  }
  for (const auto& output : graph.output()) stored.outputs.push_back(stored_port(output));
  stored.operators = count_operators(graph);
  for (const auto& opset : model->opset_import()) stored.opsets[opset.domain()] = opset.version();
  for (const auto& entry : model->metadata_props()) stored.metadata[entry.key()] = entry.value();
  return stored;
}

}  // namespace kiln::onnx
