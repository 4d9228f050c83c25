#pragma once

// Real data, in batches that a model can be called with.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include <kiln/data/examples.hpp>
#include <kiln/data/source.hpp>

namespace kiln {

/// Rows of real inputs, and perhaps their labels. Only a batch at a time is read.
class Dataset {
 public:
  /// Some rows, as one call.
  struct Batch {
    Example example;
    std::int64_t rows = 0;  ///< Fewer than the example has if that was filled up to a fixed size.
    at::Tensor labels;      ///< Undefined if there are none.
  };

  /// Columns bind to the inputs of `examples` by name, unless there is just one of each. `labels` names the column that
  /// is no input. Throws if they do not fit. `examples` must outlive this. A decoder needs only `input_ids`,
  /// and gets them with an empty cache.
  Dataset(const DataSource& source, const std::filesystem::path& path, const FileOpener& files,
          const Examples& examples, const std::string& labels, std::int64_t batch_size);

  bool has_labels() const { return labels_.has_value(); }
  /// The names of all its columns.
  const Names& entries() const { return entries_; }
  std::int64_t rows() const { return rows_; }
  std::int64_t batches() const { return (rows_ + batch_size_ - 1) / batch_size_; }
  /// Reads one of the `batches()`, counted from 0.
  Batch batch(std::int64_t index) const;

 private:
  void check_lengths() const;
  void fit_to_shapes();
  Column::Rows read(const Column& column, std::int64_t first, std::int64_t count) const;

  std::string owner_;  ///< The path, for messages.
  const Examples& examples_;
  std::map<std::string, Column> columns_;  ///< By input.
  std::optional<Column> labels_;
  Names entries_;
  std::int64_t rows_ = 0;
  std::int64_t batch_size_;
  std::optional<std::int64_t> fixed_size_;
  std::set<std::string> unbatched_;  ///< The inputs that take one row, with no dimension for the batch.
  bool is_of_prompts_ = false;
};

}  // namespace kiln
