#include <algorithm>
#include <format>
#include <ranges>

#include <ATen/ATen.h>

#include <kiln/data/dataset.hpp>
#include <kiln/data/generation.hpp>
#include <kiln/model/values.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln {
namespace {

/// The rows as an argument, with the last one repeated until there are `filled`.
c10::IValue as_argument(const Column::Rows& rows, std::int64_t filled, const c10::TypePtr& type,
                        const std::string& name) {
  if (const auto* tensor = std::get_if<at::Tensor>(&rows)) {
    const auto count = tensor->size(0);
    return filled == count ? *tensor : tensor->index_select(0, at::arange(filled).clamp_max(count - 1));
  }
  Literal::List texts;
  for (const auto& text : std::get<Names>(rows)) texts.push_back({text});
  texts.resize(filled, Literal(texts.back()));
  return typed_value({texts}, type, name);
}

}  // namespace

Dataset::Dataset(const DataSource& source, const std::filesystem::path& path, const FileOpener& files,
                 const Examples& examples, const std::string& labels, std::int64_t batch_size)
    : owner_(display(path)), examples_(examples), batch_size_(batch_size) {
  auto stored = source.open(path, files);
  for (const auto& column : stored) entries_.push_back(column.name);
  if (const auto found = std::ranges::find(stored, labels, &Column::name); found != stored.end()) {
    if (found->rows > 0 && std::holds_alternative<Names>(read(*found, 0, 1)))
      throw Error(std::format("the `{}` of {} are text", labels, owner_), "number the classes");
    labels_ = *found;
    stored.erase(found);
  }

  Names inputs;
  for (const auto& input : examples.shapes()) inputs.push_back(input.name);
  // A row of text is a decoder's prompt, from which its other inputs follow.
  is_of_prompts_ = role_of(examples) == Role::Decoder && std::ranges::count(entries_, "past_key_values.0.key") == 0;
  if (is_of_prompts_) inputs = {"input_ids"};
  if (is_of_prompts_ && std::ranges::count(entries_, "attention_mask") > 0) inputs.emplace_back("attention_mask");
  for (const auto& column : stored) {
    if (std::ranges::count(inputs, column.name) > 0) columns_[column.name] = column;
  }
  // With one input, a name cannot be mistaken for another's.
  if (inputs.size() == 1 && stored.size() == 1) columns_[inputs.front()] = stored.front();
  std::erase_if(inputs, [&](const auto& name) { return columns_.contains(name) || !examples.has_rows(name); });
  if (!inputs.empty() || columns_.empty()) {
    throw Error(
        std::format("{} has no entry for the input {}: it has {}", owner_, list_names(inputs), list_names(entries_)),
        "store each input under its name, with one row for each sample, as `kiln data` does for text and images");
  }
  rows_ = columns_.begin()->second.rows;
  check_lengths();
  fit_to_shapes();
}

void Dataset::check_lengths() const {
  if (rows_ <= 0) throw Error(owner_ + " has no rows");
  auto all = columns_;
  if (labels_) all["the labels"] = *labels_;
  for (const auto& [name, column] : all) {
    if (column.rows == rows_) continue;
    throw Error(
        std::format("in {}, `{}` has {} rows, and {} {}", owner_, columns_.begin()->first, rows_, name, column.rows));
  }
}

void Dataset::fit_to_shapes() {
  const auto fits = [](const Dimension& size, std::int64_t stored) {
    return !size.axis.empty() || size.offset == stored;
  };
  for (const auto& [name, shape] : examples_.shapes()) {
    if (!columns_.contains(name) || shape.empty()) continue;
    const auto first = read(columns_.at(name), 0, 1);
    const auto* tensor = std::get_if<at::Tensor>(&first);
    if (!tensor) continue;
    const bool is_unbatched = columns_.at(name).is_ragged && std::ssize(shape) == tensor->dim() - 1;
    if (!std::ranges::equal(shape | std::views::drop(is_unbatched ? 0 : 1), tensor->sizes().slice(1), fits)) {
      auto sizes = tensor->sizes().vec();
      sizes.front() = rows_;
      throw Error(std::format("{} has {} for the input `{}`, which is {}", owner_, describe(tensor->expand(sizes)),
                              name, format_shape(shape)),
                  "store the inputs as the model takes them, with one row for each sample");
    }
    if (is_unbatched) unbatched_.insert(name);
    if (is_unbatched || !shape.front().axis.empty()) continue;
    fixed_size_ = batch_size_ = std::max<std::int64_t>(shape.front().offset, 1);
  }
  if ((labels_ && labels_->is_ragged) || std::ranges::any_of(columns_ | std::views::values, &Column::is_ragged))
    batch_size_ = 1;
}

Column::Rows Dataset::read(const Column& column, std::int64_t first, std::int64_t count) const {
  auto rows = column.read(first, count);
  const auto* tensor = std::get_if<at::Tensor>(&rows);
  if (tensor ? tensor->dim() > 0 && tensor->size(0) == count : std::ssize(std::get<Names>(rows)) == count) return rows;
  throw Error(std::format("the data source of {} was asked for {} of `{}`, and gave another number", owner_,
                          count_of(count, "row"), column.name));
}

Dataset::Batch Dataset::batch(std::int64_t index) const {
  const auto first = index * batch_size_;
  const auto count = std::min(batch_size_, rows_ - first);
  // An exported program may rule out a size of 1, and some models squeeze it away.
  const auto filled = fixed_size_.value_or(std::max(count, std::min<std::int64_t>(batch_size_, 2)));
  const auto labels = labels_ ? std::get<at::Tensor>(read(*labels_, first, count)) : at::Tensor();
  if (is_of_prompts_) {
    const auto rows_of = [&](const std::string& name) {
      return columns_.contains(name)
                 ? as_argument(read(columns_.at(name), first, count), filled, c10::TensorType::get(), name).toTensor()
                 : at::Tensor();
    };
    Conversation conversation;
    conversation.add(rows_of("input_ids"), rows_of("attention_mask"));
    return {conversation.next_call(examples_), count, labels};
  }
  std::vector<NamedInput> inputs;
  for (const auto& [name, column] : columns_) {
    inputs.push_back({name, [&](const c10::TypePtr& type) {
                        const auto rows = as_argument(read(column, first, count), filled, type, name);
                        return unbatched_.contains(name) ? c10::IValue(rows.toTensor()[0]) : rows;
                      }});
  }
  return {examples_.with_values(inputs), count, labels};
}

}  // namespace kiln
