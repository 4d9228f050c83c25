#include "packed_columns.hpp"

#include <algorithm>
#include <cstring>
#include <format>

namespace kiln::tensor_files {
namespace {

class Parts {
 public:
  Parts(const Datum& dictionary, std::string column) : dictionary_(dictionary), column_(std::move(column)) {}

  void require(bool is_sound) const {
    if (!is_sound)
      throw Error(std::format("the parts of the column `{}` do not fit together", column_), "run `kiln data` again");
  }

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

/// Images as a byte for each value, with a table for each channel of what the bytes stand for.
Column palette_column(const std::string& name, const Parts& parts) {
  constexpr std::int64_t colours = 256;
  const auto codes = parts["codes"];
  const auto palette = copied(parts["palette"]);
  parts.require(codes.dim() > 2 && codes.scalar_type() == at::kByte &&
                palette.sizes() == at::IntArrayRef{codes.size(1), colours});

  return {name, codes.size(0), [=](std::int64_t first, std::int64_t count) {
            const auto rows = copied(codes.narrow(0, first, count));
            return palette.expand({count, -1, -1}).gather(2, rows.flatten(2).to(at::kLong)).view(rows.sizes());
          }};
}

}  // namespace

bool is_part_of_packed_column(const std::string& key) {
  return std::ranges::any_of(std::array{":values", ":ends", ":padding", ":pads_left", ":codes", ":palette"},
                             [&](const char* part) { return key.ends_with(part); });
}

std::optional<Column> packed_column(const Datum& dictionary, const std::string& key, const std::string& owner) {
  const auto column = key.substr(0, key.rfind(':'));
  if (key.ends_with(":values")) return ragged_column(child_name(owner, column), {dictionary, column});
  if (key.ends_with(":codes")) return palette_column(child_name(owner, column), {dictionary, column});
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
