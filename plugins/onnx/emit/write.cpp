// Writes a model field by field, so that no weight is copied into a protobuf message.
#include "emit/write.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include <google/protobuf/io/coded_stream.h>
#include <onnx/checker.h>

#include <kiln/staging.hpp>
#include <kiln/support/mapped_file.hpp>

#include "emit/serialise.hpp"
#include "emit/session.hpp"

namespace kiln::onnx {
namespace {

namespace fs = std::filesystem;

/// Protobuf stops at 2 GiB. The margin is for its parsers, which stop a little sooner.
constexpr std::uint64_t largest_model = std::numeric_limits<std::int32_t>::max() - (1 << 20);
/// Smaller tensors stay in the model, where shape inference can read them.
constexpr std::size_t smallest_external = 1024;
/// What a reader needs to map a tensor, on any system. A small one is not worth the padding.
constexpr std::size_t external_alignment = std::size_t{64} * 1024;

/// Transposes rows of the result at a time, so that no second copy of a weight is ever held.
template <std::size_t Width>
void write_transposed(OutputFile& file, std::string_view bytes, std::size_t rows) {
  constexpr std::size_t tile = 32;
  const auto columns = bytes.size() / Width / rows;
  std::string band;
  for (std::size_t first = 0; first < columns; first += tile) {
    const auto count = std::min(tile, columns - first);
    band.resize(count * rows * Width);
    for (std::size_t top = 0; top < rows; top += tile) {
      const auto height = std::min(tile, rows - top);
      for (std::size_t column = 0; column < count; ++column) {
        const char* from = bytes.data() + (top * columns + first + column) * Width;
        char* to = band.data() + (column * rows + top) * Width;
        for (std::size_t row = 0; row < height; ++row)
          std::memcpy(to + row * Width, from + row * columns * Width, Width);
      }
    }
    file.write(band);
  }
  release_pages(bytes);
}

/// The elements of an initializer, where the model has them.
struct Elements {
  std::string_view bytes;
  std::optional<std::pair<std::size_t, std::size_t>> to_transpose;  ///< The rows and columns that they have there.

  void write_to(OutputFile& file) const {
    if (!to_transpose || bytes.empty()) return file.write(bytes);
    const auto [rows, columns] = *to_transpose;
    switch (bytes.size() / (rows * columns)) {
      case 1: return write_transposed<1>(file, bytes, rows);
      case 2: return write_transposed<2>(file, bytes, rows);
      case 4: return write_transposed<4>(file, bytes, rows);
      default: return write_transposed<8>(file, bytes, rows);
    }
  }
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

/// What precedes the elements in a serialised initializer.
std::string initializer_head(const proto::TensorProto& header, std::size_t byte_count) {
  auto head = header.SerializeAsString();
  if (header.external_data().empty()) head += field_prefix(proto::TensorProto::kRawDataFieldNumber, byte_count);
  return field_prefix(proto::GraphProto::kInitializerFieldNumber, head.size() + byte_count) + head;
}

void set_entry(proto::StringStringEntryProto& entry, const std::string& key, const std::string& value) {
  entry.set_key(key);
  entry.set_value(value);
}

void add_taps(proto::GraphProto& graph, const std::set<std::string>& tapped) {
  Names own;
  for (auto& node : *graph.mutable_node()) {
    std::ranges::copy_if(node.output(), std::back_inserter(own),
                         [&](const auto& name) { return tapped.contains(name); });
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) add_taps(*attribute.mutable_g(), tapped);
    }
  }
  for (const auto& name : own) {
    auto& tap = *graph.add_node() = node_proto(tap_operator, tap_domain, {{"value", name}});
    tap.add_input(name);
    tap.add_output(name + "#tapped");
  }
}

/// Moves the large tensors' elements to a file beside `path`, and points their headers at it.
void store_externally(const fs::path& path, std::vector<proto::TensorProto>& headers, std::vector<Elements>& elements) {
  const fs::path unnamed = path.string() + ".data";
  OutputFile file(unnamed);
  std::uint64_t offset = 0;
  for (std::size_t i = 0; i < headers.size(); ++i) {
    if (elements[i].bytes.size() < smallest_external) continue;
    const auto alignment = elements[i].bytes.size() < 16 * external_alignment ? 64 : external_alignment;
    const std::string padding((alignment - offset % alignment) % alignment, '\0');
    file.write(padding);
    elements[i].write_to(file);
    headers[i].set_data_location(proto::TensorProto::EXTERNAL);
    set_entry(*headers[i].add_external_data(), "offset", std::to_string(offset + padding.size()));
    set_entry(*headers[i].add_external_data(), "length", std::to_string(elements[i].bytes.size()));
    offset += padding.size() + std::exchange(elements[i], {}).bytes.size();
  }
  file.close();

  // Under a name of its own, new data cannot replace what the model that is still published refers to.
  const auto hash = final_hash(unnamed);
  const auto name = path.filename().string() + "." + hash.substr(hash.size() - 16) + ".data";
  fs::rename(unnamed, path.parent_path() / name);
  for (auto& header : headers) {
    if (!header.external_data().empty()) set_entry(*header.add_external_data(), "location", name);
  }
}

}  // namespace

std::optional<std::string> checker_objection(const ModelGraph& graph) {
  auto model = without_weights(graph);
  // As inputs, the weights need not be copied.
  for (const auto& [name, value] : graph.names().initializers())
    *model.mutable_graph()->add_input() = value_info(name, value.facts());
  try {
    proto::checker::check_model(model);
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

void write_model(const ModelGraph& graph, const fs::path& path, const WriteOptions& options) {
  auto model = without_weights(graph);
  for (const auto& name : options.exposed) model.mutable_graph()->add_output()->set_name(name);
  if (!options.tapped.empty()) {
    add_taps(*model.mutable_graph(), options.tapped);
    auto& imported = *model.add_opset_import();
    imported.set_domain(tap_domain);
    imported.set_version(1);
  }
  for (const auto& [key, value] : options.metadata) set_entry(*model.add_metadata_props(), key, value);
  std::vector<proto::TensorProto> headers;
  std::vector<Elements> elements;
  std::uint64_t total = model.ByteSizeLong();
  for (const auto& [name, value] : graph.names().initializers()) {
    headers.emplace_back(tensor_header(value)).set_name(name);
    elements.push_back({value.facts().data->bytes});
    if (value.facts().data->is_transposed)
      elements.back().to_transpose.emplace(value.fixed_extent(1), value.fixed_extent(0));
    total += elements.back().bytes.size() + 2 * headers.back().ByteSizeLong();
  }
  if (total > largest_model || options.has_external_data) store_externally(path, headers, elements);

  const auto nodes = model.graph().SerializeAsString();
  model.clear_graph();
  std::vector<std::string> heads;
  std::uint64_t graph_size = nodes.size();
  for (std::size_t i = 0; i < headers.size(); ++i) {
    heads.push_back(initializer_head(headers[i], elements[i].bytes.size()));
    graph_size += heads.back().size() + elements[i].bytes.size();
  }

  OutputFile file(path);
  file.write(model.SerializeAsString() + field_prefix(proto::ModelProto::kGraphFieldNumber, graph_size) + nodes);
  for (std::size_t i = 0; i < heads.size(); ++i) {
    file.write(heads[i]);
    elements[i].write_to(file);
  }
  file.close();
}

}  // namespace kiln::onnx
