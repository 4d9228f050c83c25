#include <kiln/error.hpp>
#include <kiln/mapped_file.hpp>
#include <kiln/text.hpp>

#include "emit/draft.hpp"
#include "emit/proto.hpp"

namespace kiln::onnx {

std::vector<std::pair<std::string, Value>> read_initializers(const std::filesystem::path& path) {
  const auto model = std::make_shared<proto::ModelProto>();
  if (!model->ParseFromString(map_file(path).view)) throw Error(display(path) + " is no ONNX model");
  std::vector<std::pair<std::string, Value>> initializers;
  for (const auto& tensor : model->graph().initializer()) {
    Data data{tensor.raw_data(), model, tensor.name()};
    std::map<std::string, std::string> external;
    for (const auto& entry : tensor.external_data()) external[entry.key()] = entry.value();
    if (!external.empty()) {
      const auto file = std::make_shared<Bytes>(map_file(path.parent_path() / external["location"]));
      data = {file->view.substr(std::stoull(external["offset"]), std::stoull(external["length"])), file, tensor.name()};
    }
    Shape shape;
    for (const auto size : tensor.dims()) shape.push_back({size});
    initializers.emplace_back(
        tensor.name(),
        Value({.type = static_cast<Type>(tensor.data_type()), .shape = shape, .data = std::make_shared<Data>(data)}));
  }
  return initializers;
}

}  // namespace kiln::onnx
