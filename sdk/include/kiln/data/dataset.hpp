#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include <kiln/data/examples.hpp>
#include <kiln/files/datum.hpp>

namespace kiln {

/// Rows of real inputs, and perhaps their labels. The file stays mapped, and only a batch at a time is copied.
class Dataset {
 public:
  struct Batch {
    Example example;
    std::int64_t rows = 0;  ///< Fewer than the example has if that was filled up to a fixed size.
    at::Tensor labels;      ///< Undefined if there are none.
  };

  /// Entries bind to the inputs of `examples` by name, unless there is just one of each. `labels` names the entry that
  /// is no input.
  Dataset(const std::filesystem::path& path, const FileOpener& open, const Examples& examples,
          const std::string& labels, std::int64_t batch_size);

  bool has_labels() const { return labels_.defined(); }
  /// The names of all its entries.
  const Names& entries() const { return entries_; }
  std::int64_t rows() const { return rows_; }
  std::int64_t batches() const { return (rows_ + batch_size_ - 1) / batch_size_; }
  Batch batch(std::int64_t index) const;

 private:
  void check_columns(const std::string& owner);

  const Examples& examples_;
  std::map<std::string, Datum> columns_;  ///< By input: a tensor, or a list of texts.
  at::Tensor labels_;
  Names entries_;
  std::int64_t rows_ = 0;
  std::int64_t batch_size_;
  bool is_size_fixed_ = false;
};

}  // namespace kiln
