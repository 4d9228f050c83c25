// The data source for files of tensors: .npy, .npz, safetensors and torch.save.
#include <algorithm>
#include <format>

#include <kiln/kiln.hpp>
#include <kiln/support/folders.hpp>

#include "packed_columns.hpp"

namespace kiln::tensor_files {
namespace {

namespace fs = std::filesystem;

Column tensor_column(const std::string& name, const at::Tensor& tensor) {
  return {name, tensor.dim() > 0 ? tensor.size(0) : 0,
          [tensor](std::int64_t first, std::int64_t count) { return copied(tensor.narrow(0, first, count)); }};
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
    for (const auto& [key, member] : datum.members()) {
      if (auto packed = packed_column(datum, key, name)) columns.push_back(std::move(*packed));
      if (!is_part_of_packed_column(key)) add_columns(*member, child_name(name, key), columns);
    }
  }
}

bool has_extension(const fs::path& path, std::string_view listed) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::count(split(listed, ' '), extension) > 0;
}

bool is_image(const fs::path& path) {
  return has_extension(path, ".jpg .jpeg .png .bmp .gif .webp .tif .tiff .ppm .pgm");
}

/// What a model cannot take as it is, or nothing.
std::string_view raw_content_of(const fs::path& path) {
  if (places::is_folder(path)) return std::ranges::any_of(files_in(path), is_image) ? "images" : "";
  if (is_image(path)) return "an image";
  const bool is_table = has_extension(path, ".csv .tsv .jsonl .ndjson .json .parquet .txt");
  return is_table && path.stem().extension() != ".index" ? "text or a table" : "";
}

class TensorFiles final : public DataSource {
 public:
  void declare(Declaration& source) override {
    source.summary("Each input under its name, in a file of NumPy, safetensors or torch.save, or from `kiln data`.");
  }

  void check_path(Review& review, std::string_view option, const fs::path& path) const override {
    const auto content = raw_content_of(path);
    if (content.empty()) return;
    review.error(option, std::format("{} holds {}, and the model takes tensors", display(path), content),
                 std::format("prepare it once with `kiln data hf:MODEL {} -o data.npz`, and name that file here",
                             shell_word(display(is_image(path) ? path.parent_path() : path))));
  }

  std::vector<Column> open(const std::filesystem::path& path, const FileOpener& files) const override {
    std::vector<Column> columns;
    add_columns(map_data(path, files), "", columns);
    return columns;
  }
};

}  // namespace

KILN_DATA_SOURCE(TensorFiles, "tensors", ".npy .npz .safetensors")

}  // namespace kiln::tensor_files
