// Writes a draft field by field, so that no weight is copied into a protobuf message.
#include <limits>

#include <google/protobuf/io/coded_stream.h>

#include <kiln/mapped_file.hpp>
#include <kiln/staging.hpp>

#include "emit/draft.hpp"
#include "emit/proto.hpp"

namespace kiln::onnx {
namespace {

namespace fs = std::filesystem;

/// Protobuf stops at 2 GiB. The margin is for its parsers, which stop a little sooner.
constexpr std::uint64_t largest_model = std::numeric_limits<std::int32_t>::max() - (1 << 20);
/// Smaller tensors stay in the model, where shape inference can read them.
constexpr std::size_t smallest_external = 1024;
/// What a reader needs to map a tensor, on any system.
constexpr std::size_t external_alignment = std::size_t{64} * 1024;

/// A serialised `TensorProto` is `head`, then `elements`.
struct StoredTensor {
  std::string head;
  std::string_view elements;
};

/// What precedes the content of a field that is a message or bytes.
std::string field_prefix(int number, std::uint64_t length) {
  using google::protobuf::io::CodedOutputStream;
  constexpr std::uint32_t length_delimited = 2;
  std::array<std::uint8_t, 16> bytes{};
  auto* end =
      CodedOutputStream::WriteTagToArray(static_cast<std::uint32_t>(number) << 3 | length_delimited, bytes.data());
  return {bytes.data(), CodedOutputStream::WriteVarint64ToArray(length, end)};
}

StoredTensor as_initializer(const proto::TensorProto& header, std::string_view elements) {
  auto head = header.SerializeAsString();
  if (header.external_data().empty()) head += field_prefix(proto::TensorProto::kRawDataFieldNumber, elements.size());
  return {field_prefix(proto::GraphProto::kInitializerFieldNumber, head.size() + elements.size()) + head, elements};
}

void set_entry(proto::StringStringEntryProto& entry, const std::string& key, const std::string& value) {
  entry.set_key(key);
  entry.set_value(value);
}

/// Moves the large tensors' elements to a file beside `path`, and points their headers at it.
void store_externally(const fs::path& path, std::vector<proto::TensorProto>& headers,
                      std::vector<std::string_view>& elements) {
  const fs::path unnamed = path.string() + ".data";
  OutputFile file(unnamed);
  std::uint64_t offset = 0;
  for (std::size_t i = 0; i < headers.size(); ++i) {
    if (elements[i].size() < smallest_external) continue;
    const std::string padding((external_alignment - offset % external_alignment) % external_alignment, '\0');
    file.write(padding);
    file.write(elements[i]);
    headers[i].set_data_location(proto::TensorProto::EXTERNAL);
    set_entry(*headers[i].add_external_data(), "offset", std::to_string(offset + padding.size()));
    set_entry(*headers[i].add_external_data(), "length", std::to_string(elements[i].size()));
    offset += padding.size() + std::exchange(elements[i], {}).size();
  }
  file.close();

  // Under a name of its own, new data cannot replace what the model that is still published refers to.
  const auto hash = content_hash(unnamed);
  const auto name = path.filename().string() + "." + hash.substr(hash.size() - 16) + ".data";
  fs::rename(unnamed, path.parent_path() / name);
  for (auto& header : headers) {
    if (!header.external_data().empty()) set_entry(*header.add_external_data(), "location", name);
  }
}

}  // namespace

void Draft::write(const fs::path& path, const std::map<std::string, std::string>& metadata) const {
  auto model = *model_;
  for (const auto& [key, value] : metadata) set_entry(*model.add_metadata_props(), key, value);
  std::vector<proto::TensorProto> headers;
  std::vector<std::string_view> elements;
  std::uint64_t total = model.ByteSizeLong();
  for (const auto& [name, value] : initializers_) {
    headers.emplace_back(tensor_header(value)).set_name(name);
    total += elements.emplace_back(value.facts().data->bytes).size() + 2 * headers.back().ByteSizeLong();
  }
  if (total > largest_model) store_externally(path, headers, elements);

  const auto nodes = model.graph().SerializeAsString();
  model.clear_graph();
  std::vector<StoredTensor> tensors;
  std::uint64_t graph_size = nodes.size();
  for (std::size_t i = 0; i < headers.size(); ++i)
    graph_size += tensors.emplace_back(as_initializer(headers[i], elements[i])).head.size() + elements[i].size();

  OutputFile file(path);
  file.write(model.SerializeAsString() + field_prefix(proto::ModelProto::kGraphFieldNumber, graph_size) + nodes);
  for (const auto& tensor : tensors) {
    file.write(tensor.head);
    file.write(tensor.elements);
  }
  file.close();
}

}  // namespace kiln::onnx
