// The data source for files of tensors: .npy, .npz, safetensors and torch.save.
#include <algorithm>
#include <cstring>

#include <kiln/kiln.hpp>

namespace kiln {
namespace {

Column tensor_column(const std::string& name, const at::Tensor& tensor) {
  return {name, tensor.dim() > 0 ? tensor.size(0) : 0, [tensor](std::int64_t first, std::int64_t count) {
            const auto mapped = tensor.narrow(0, first, count).contiguous();
            auto rows = at::empty_like(mapped);
            std::memcpy(rows.data_ptr(), mapped.const_data_ptr(), rows.nbytes());  // An .npz aligns nothing.
            return rows;
          }};
}

Column text_column(const std::string& name, Names texts) {
  const auto rows = std::ssize(texts);
  return {name, rows, [texts = std::move(texts)](std::int64_t first, std::int64_t count) {
            return Names(texts.begin() + first, texts.begin() + first + count);
          }};
}

/// The items of a list, if all are of one type.
template <class T>
std::optional<std::vector<T>> list_of(const Datum& datum) {
  const auto* list = datum.as<Datum::Sequence>();
  if (!list || !std::ranges::all_of(list->items, &Datum::as<T>)) return std::nullopt;
  std::vector<T> items;
  for (const auto& item : list->items) items.push_back(*item.as<T>());
  return items;
}

void add_columns(const Datum& datum, const std::string& name, std::vector<Column>& columns) {
  if (const auto* tensor = datum.as<at::Tensor>()) {
    columns.push_back(tensor_column(name, *tensor));
  } else if (auto texts = list_of<std::string>(datum)) {
    columns.push_back(text_column(name, std::move(*texts)));
  } else if (const auto numbers = list_of<std::int64_t>(datum)) {
    columns.push_back(tensor_column(name, at::tensor(*numbers)));
  } else {
    for (const auto& [key, member] : datum.members()) add_columns(*member, child_name(name, key), columns);
  }
}

class TensorFiles final : public DataSource {
 public:
  void declare(Declaration& source) override {
    source.summary("Each input under its name, in a file of NumPy, safetensors or torch.save.");
  }

  std::vector<Column> open(const std::filesystem::path& path, const FileOpener& files) const override {
    std::vector<Column> columns;
    add_columns(map_data(path, files), "", columns);
    return columns;
  }
};

}  // namespace

KILN_DATA_SOURCE(TensorFiles, "tensors", ".npy .npz .safetensors")

}  // namespace kiln
