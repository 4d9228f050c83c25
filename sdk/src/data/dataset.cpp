#include <algorithm>
#include <cstring>
#include <format>

#include <kiln/data/dataset.hpp>
#include <kiln/format/contents.hpp>
#include <kiln/model/values.hpp>
#include <kiln/support/tensors.hpp>

#include "files/readers.hpp"

namespace kiln {
namespace {

using Columns = std::vector<std::pair<std::string, Datum>>;

Datum read_mapped(const std::filesystem::path& path, const FileOpener& open) {
  const auto file = open(weights_file(path, open));
  if (reading(path, [&] { return identify(file); }) != FileKind::Npz) return read_data(path, open);
  return reading(path, [&] { return read_npz(ZipArchive(file), /*stays_mapped=*/true); });
}

void add_columns(const Datum& datum, const std::string& name, Columns& columns) {
  const auto* list = datum.as<Datum::Sequence>();
  const auto is_text = [](const Datum& item) { return item.as<std::string>() != nullptr; };
  const auto is_integer = [](const Datum& item) { return item.as<std::int64_t>() != nullptr; };
  if (datum.as<at::Tensor>() || (list && std::ranges::all_of(list->items, is_text))) {
    columns.emplace_back(name, datum);
  } else if (list && std::ranges::all_of(list->items, is_integer)) {
    std::vector<std::int64_t> numbers;
    for (const auto& item : list->items) numbers.push_back(*item.as<std::int64_t>());
    columns.emplace_back(name, Datum{at::tensor(numbers)});
  } else {
    for (const auto& [key, member] : datum.members()) add_columns(*member, child_name(name, key), columns);
  }
}

std::int64_t length_of(const Datum& column) {
  const auto* tensor = column.as<at::Tensor>();
  return !tensor ? std::ssize(column.as<Datum::Sequence>()->items) : tensor->dim() > 0 ? tensor->size(0) : 0;
}

/// `count` rows, and then the last one again up to `filled`.
at::Tensor copy_of_rows(const at::Tensor& column, std::int64_t first, std::int64_t count, std::int64_t filled) {
  const auto mapped = column.narrow(0, first, count).contiguous();
  const auto rows = at::empty_like(mapped);
  std::memcpy(rows.data_ptr(), mapped.const_data_ptr(), rows.nbytes());
  return filled == count ? rows : rows.index_select(0, at::arange(filled).clamp_max(count - 1));
}

}  // namespace

Dataset::Dataset(const std::filesystem::path& path, const FileOpener& open, const Examples& examples,
                 const std::string& labels, std::int64_t batch_size)
    : examples_(examples), batch_size_(batch_size) {
  Columns stored;
  add_columns(read_mapped(path, open), "", stored);
  for (const auto& [name, column] : stored) entries_.push_back(name);
  if (const auto found = std::ranges::find(stored, labels, &Columns::value_type::first); found != stored.end()) {
    if (!found->second.as<at::Tensor>())
      throw Error(std::format("the `{}` of {} are text", labels, display(path)), "number the classes");
    labels_ = *found->second.as<at::Tensor>();
    stored.erase(found);
  }

  Names inputs;
  for (const auto& input : examples.shapes()) inputs.push_back(input.name);
  for (const auto& [name, column] : stored) {
    if (std::ranges::count(inputs, name) > 0) columns_[name] = column;
  }
  // With one input, a name cannot be mistaken for another's.
  if (inputs.size() == 1 && stored.size() == 1) columns_[inputs.front()] = stored.front().second;
  std::erase_if(inputs, [&](const auto& name) { return columns_.contains(name) || !examples.has_rows(name); });
  if (!inputs.empty() || columns_.empty()) {
    throw Error(std::format("{} has no entry for the input {}: it has {}", display(path), list_names(inputs),
                            list_names(entries_)),
                "store each input under its name, with one row for each sample");
  }
  check_columns(display(path));
}

void Dataset::check_columns(const std::string& owner) {
  rows_ = length_of(columns_.begin()->second);
  auto all = columns_;
  if (has_labels()) all["the labels"] = Datum{labels_};
  for (const auto& [name, column] : all) {
    if (rows_ > 0 && length_of(column) == rows_) continue;
    throw Error(rows_ == 0 ? owner + " has no rows"
                           : std::format("in {}, `{}` has {} rows, and {} {}", owner, columns_.begin()->first, rows_,
                                         name, length_of(column)));
  }
  for (const auto& [name, shape] : examples_.shapes()) {
    const auto* tensor = columns_.contains(name) ? columns_[name].as<at::Tensor>() : nullptr;
    if (!tensor || shape.empty()) continue;
    const auto fits = [](const Dimension& size, std::int64_t stored) {
      return !size.axis.empty() || size.offset == stored;
    };
    if (!std::ranges::equal(shape | std::views::drop(1), tensor->sizes().slice(1), fits)) {
      throw Error(std::format("{} has {} for the input `{}`, which is {}", owner, describe(*tensor), name,
                              Contents::Port{name, "", shape}.describe()),
                  "store the inputs as the model takes them, with one row for each sample");
    }
    if (shape.front().axis.empty()) batch_size_ = std::max<std::int64_t>(shape.front().offset, 1);
    is_size_fixed_ = is_size_fixed_ || shape.front().axis.empty();
  }
}

Dataset::Batch Dataset::batch(std::int64_t index) const {
  const auto first = index * batch_size_;
  const auto count = std::min(batch_size_, rows_ - first);
  // An exported program may rule out a size of 1, and some models squeeze it away.
  const auto filled = is_size_fixed_ ? batch_size_ : std::max(count, std::min<std::int64_t>(batch_size_, 2));
  std::vector<NamedInput> inputs;
  for (const auto& [name, column] : columns_) {
    inputs.push_back(
        {name, [&](const c10::TypePtr& type) -> c10::IValue {
           if (const auto* tensor = column.as<at::Tensor>()) return copy_of_rows(*tensor, first, count, filled);
           Literal::List texts;
           for (std::int64_t row = 0; row < filled; ++row)
             texts.push_back(
                 {*column.as<Datum::Sequence>()->items[first + std::min(row, count - 1)].as<std::string>()});
           return typed_value({texts}, type, name);
         }});
  }
  return {examples_.with_values(inputs), count,
          has_labels() ? copy_of_rows(labels_, first, count, count) : at::Tensor()};
}

}  // namespace kiln
