#include "emit/read.hpp"

#include <algorithm>
#include <cmath>
#include <format>
#include <utility>

#include <kiln/support/error.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/text.hpp>

#include "emit/proto.hpp"

namespace kiln::onnx {
namespace {

/// Zero for a type that kiln does not compute with.
std::size_t stored_size(std::int32_t type) {
  return std::in_range<std::uint8_t>(type) ? element_size(static_cast<Type>(type)) : 0;
}

Bytes external_elements(const proto::TensorProto& tensor, const std::filesystem::path& folder) {
  std::map<std::string, std::string> place{{"offset", "0"}};
  for (const auto& entry : tensor.external_data()) place[entry.key()] = entry.value();
  const auto file = map_file(file_within(folder, place["location"]));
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

}  // namespace

std::optional<StoredModel> read_model(const std::filesystem::path& path) {
  const auto model = std::make_shared<proto::ModelProto>();
  if (!model->ParseFromString(map_file(path).view) || !model->has_graph() || model->ir_version() <= 0)
    return std::nullopt;
  const auto& graph = model->graph();
  StoredModel stored;
  for (const auto& tensor : graph.initializer()) {
    if (stored_size(tensor.data_type()) == 0) continue;
    const auto elements = !tensor.external_data().empty() ? external_elements(tensor, path.parent_path())
                          : tensor.has_raw_data()         ? Bytes{tensor.raw_data(), model}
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
