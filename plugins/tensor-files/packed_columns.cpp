#include "packed_columns.hpp"

#include <algorithm>
#include <cstring>
#include <format>

namespace kiln::tensor_files {
namespace {

constexpr std::int64_t colours = 256;

class Parts {
 public:
  Parts(const Datum& dictionary, std::string column) : dictionary_(dictionary), column_(std::move(column)) {}

  void require(bool is_sound) const {
    if (!is_sound)
      throw Error(std::format("the parts of the column `{}` do not fit together", column_), "run `kiln data` again");
  }

  bool has(const char* part) const { return dictionary_.find(column_ + ":" + part) != nullptr; }

  at::Tensor operator[](const char* part) const {
    const Datum* entry = dictionary_.find(column_ + ":" + part);
    require(entry && entry->as<at::Tensor>());
    return *entry->as<at::Tensor>();
  }

 private:
  const Datum& dictionary_;
  std::string column_;
};

/// Rows of their own lengths, which each batch pads to its longest.
Column ragged_column(const std::string& name, const Parts& parts) {
  const auto values = parts["values"];
  const auto ends = copied(parts["ends"]);
  const auto padding = copied(parts["padding"]);
  parts.require(values.dim() == 1 && ends.dim() == 1 && ends.scalar_type() == at::kLong && padding.dim() == 0);
  const auto starts = at::constant_pad_nd(ends, {1, 0}).narrow(0, 0, ends.size(0));
  parts.require((starts.le(ends) & ends.le(values.size(0))).all().item<bool>());
  const bool pads_left = copied(parts["pads_left"]).item<bool>();

  return {name, ends.size(0), [=](std::int64_t first, std::int64_t count) {
            const auto lengths = ends.narrow(0, first, count) - starts.narrow(0, first, count);
            const auto longest = lengths.max().item<std::int64_t>();
            const auto has_value = at::arange(longest).lt(lengths.unsqueeze(1));
            const auto own =
                copied(values.narrow(0, starts[first].item<std::int64_t>(), lengths.sum().item<std::int64_t>()));
            return padding.expand({count, longest})
                .masked_scatter(pads_left ? has_value.flip(1) : has_value, own.to(padding.scalar_type()));
          }};
}

/// Images, whose second dimension is the channels, as the values that their bytes stand for.
at::Tensor decoded(const at::Tensor& codes, const at::Tensor& palette) {
  return palette.expand({codes.size(0), -1, -1}).gather(2, codes.flatten(2).to(at::kLong)).view(codes.sizes());
}

/// Images as a byte for each value, with a table for each channel of what the bytes stand for.
Column palette_column(const std::string& name, const Parts& parts) {
  const auto codes = parts["codes"];
  const auto palette = copied(parts["palette"]);
  parts.require(codes.dim() > 2 && codes.scalar_type() == at::kByte &&
                palette.sizes() == at::IntArrayRef{codes.size(1), colours});

  return {name, codes.size(0), [=](std::int64_t first, std::int64_t count) {
            return decoded(copied(codes.narrow(0, first, count)), palette);
          }};
}

/// Rows of their own shapes, such as photographs or the boxes in them.
Column shaped_column(const std::string& name, const Parts& parts) {
  const auto items = parts["items"];
  const auto shapes = copied(parts["shapes"]);
  parts.require(items.dim() == 1 && shapes.dim() == 2 && shapes.scalar_type() == at::kLong);
  parts.require(shapes.ge(0).all().item<bool>() &&
                shapes.to(at::kDouble).prod(1).sum().item<double>() == static_cast<double>(items.size(0)));
  const auto ends = shapes.prod(1).cumsum(0);
  const auto palette = parts.has("palette") ? copied(parts["palette"]) : at::Tensor();
  parts.require(!palette.defined() ||
                (items.scalar_type() == at::kByte && shapes.size(1) > 1 && palette.dim() == 2 &&
                 palette.size(1) == colours && shapes.select(1, 0).eq(palette.size(0)).all().item<bool>()));

  const auto read = [=](std::int64_t row, std::int64_t /*count*/) {
    const auto shape = shapes[row].contiguous();
    const auto length = shape.prod().item<std::int64_t>();
    const auto own = copied(items.narrow(0, ends[row].item<std::int64_t>() - length, length))
                         .view(at::IntArrayRef(shape.const_data_ptr<std::int64_t>(), shape.numel()))
                         .unsqueeze(0);
    return palette.defined() ? decoded(own, palette) : own;
  };
  return {.name = name, .rows = shapes.size(0), .read = read, .is_ragged = true};
}

}  // namespace

bool is_part_of_packed_column(const std::string& key) {
  return std::ranges::any_of(
      std::array{":values", ":ends", ":padding", ":pads_left", ":codes", ":palette", ":items", ":shapes"},
      [&](const char* part) { return key.ends_with(part); });
}

std::optional<Column> packed_column(const Datum& dictionary, const std::string& key, const std::string& owner) {
  const auto column = key.substr(0, key.rfind(':'));
  if (key.ends_with(":values")) return ragged_column(child_name(owner, column), {dictionary, column});
  if (key.ends_with(":codes")) return palette_column(child_name(owner, column), {dictionary, column});
  if (key.ends_with(":items")) return shaped_column(child_name(owner, column), {dictionary, column});
  return std::nullopt;
}

at::Tensor copied(const at::Tensor& mapped) {
  const auto dense = mapped.contiguous();
  auto copy = at::empty_like(dense);
  if (copy.numel() > 0) std::memcpy(copy.data_ptr(), dense.const_data_ptr(), copy.nbytes());
  release_pages(bytes_of(dense));
  return copy;
}

}  // namespace kiln::tensor_files
