#pragma once

// Where the real data for calibration and for gates comes from.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>

#include <kiln/support/configurable.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

/// One input of the model, or the labels, with a row for each sample.
struct Column {
  /// Some rows: a tensor that has them as its first dimension, or a text for each.
  using Rows = std::variant<at::Tensor, Names>;

  std::string name;
  std::int64_t rows = 0;
  /// Gives `count` rows, from `first` on. They are always within `rows`, and may be asked for more than once.
  std::function<Rows(std::int64_t first, std::int64_t count)> read;
  /// Whether its rows differ in shape, as photographs do. It is then asked for one at a time.
  bool is_ragged = false;
};

/// A kind of file or folder that holds samples. Register one with KILN_DATA_SOURCE. Its options go in the table of the
/// stage that reads it.
class DataSource : public Configurable {
 public:
  static constexpr const char* registry_kind = "data source";

  /// Reports at the stage's `option` what it can tell to be wrong with a path, before any stage runs.
  virtual void check_path(Review& /*review*/, std::string_view /*option*/,
                          const std::filesystem::path& /*path*/) const {}

  /// The columns at a path. It should reach files through `files`, so that a job is out of date once they change, and
  /// leave the rows themselves to `Column::read`, so that the data may be larger than memory.
  virtual std::vector<Column> open(const std::filesystem::path& path, const FileOpener& files) const = 0;
};

}  // namespace kiln
