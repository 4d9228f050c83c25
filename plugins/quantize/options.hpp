#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <kiln/data/source.hpp>
#include <kiln/stage/stage.hpp>

namespace kiln::quantize {

bool is_table(std::string_view type);
bool is_convolution(std::string_view type);
/// Whether dynamic quantization knows this type of layer.
bool has_kernel(std::string_view type);

/// What a pipeline says to `quantize`.
struct Options {
  void declare(Declaration& stage);
  /// Also settles the defaults that depend on other options.
  void check(Review& review);

  bool is_static() const { return mode == "static"; }
  bool is_blockwise() const { return dtype == "int4" || dtype == "int8"; }
  bool takes(std::string_view type) const;

  std::string dtype = "qint8";
  std::optional<Names> spec;
  Names exclude;
  bool per_channel = false;
  bool smooths = false;
  std::string engine = "x86";
  std::string mode = "dynamic";
  std::optional<std::filesystem::path> calibration;
  Chosen<DataSource> source{"tensors"};
  std::optional<double> percentile;
  bool is_symmetric = false;
  std::int64_t block_size = 32;
  std::int64_t accuracy_level = 4;
  std::int64_t generated_tokens = 16384;
  std::optional<double> min_bits;
  std::optional<double> max_bits;
  std::optional<double> max_error;

 private:
  void check_mode(Review& review);
  void check_blocks(Review& review) const;
  void check_engine(Review& review);
};

}  // namespace kiln::quantize
