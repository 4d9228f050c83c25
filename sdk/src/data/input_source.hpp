#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <kiln/data/examples.hpp>

namespace kiln {

/// The values that inputs get. To vary one is to draw ids from their whole table, to pad a mask that hides nothing, and
/// to generate values in place of a dummy, which is a recorded sample of one value throughout.
enum class Examples::Fill : std::uint8_t {
  AsGiven,
  WithoutDummies,
  Other,          ///< Of the same distribution.
  VariedSamples,  ///< A model file's sample is varied, but the pipeline's own data stays as it is.
  Varied,
};

/// Makes one input at any size: from a file, a literal or the model's sample, or else from the seed.
class Examples::Source {
 public:
  /// `recorded`, if not null, fills in what the spec leaves out.
  Source(InputSpec spec, const RecordedInput* recorded, std::uint64_t seed, const FileOpener& open);

  const std::string& name() const { return spec_.name; }
  const std::vector<Dimension>& shape() const { return shape_; }
  void set_shape(std::vector<Dimension> shape) { shape_ = std::move(shape); }

  std::vector<std::int64_t> sizes_at(const Sizes& axes) const;
  Sizes axes_at(const std::vector<std::int64_t>& sizes) const;

  /// The sizes of its axes in the data that it was given.
  Sizes given_sizes() const { return axes_at(given_sizes_); }
  /// The sizes of its axes when the model was captured.
  Sizes captured_sizes() const { return axes_at(captured_sizes_); }

  /// Its axes that lie where `kiln capture` was asked for a dynamic one, and so has checked other sizes.
  Names proven_axes() const;

  /// Its axes at whose size 0 `kiln capture` has checked the model.
  const Names& may_be_zero() const { return may_be_zero_; }

  bool has_floating_data() const { return data_.defined() && data_.is_floating_point(); }
  bool is_pixels() const;
  bool can_have(const Sizes& axes) const;
  c10::IValue make(const Sizes& axes, const c10::TypePtr& type, Fill fill, bool adds_rows_first = false) const;

  /// Whether its values are integers that the pipeline has not bounded, and so may be ids.
  bool may_be_ids() const;
  /// Says that its values index a table of so many rows, or takes that back.
  void set_id_count(std::optional<std::int64_t> count) { id_count_ = count; }
  /// From now on, floats that the pipeline does not describe lie between 0 and 1.
  void use_fractions() { is_fraction_ = !spec_.file && !spec_.value && !spec_.range; }
  /// Whether it would differ from what it was given.
  bool varies(Fill fill) const;

  bool has_rows() const { return !shape_.empty() || !given_sizes_.empty(); }
  /// A value from a data set, in this input's type.
  c10::IValue conformed(const c10::IValue& value) const;

 private:
  void check_shape() const;
  bool is_within_limit(const Sizes& axes) const;
  at::ScalarType dtype() const;
  bool is_named_mask() const;
  bool is_mask_without_padding() const;
  bool is_dummy() const;
  at::Tensor generated(at::IntArrayRef sizes, const at::Generator& generator) const;

  InputSpec spec_;
  std::uint64_t seed_;
  std::vector<Dimension> shape_;
  at::Tensor data_;
  std::vector<std::int64_t> given_sizes_;
  std::vector<std::int64_t> captured_sizes_;
  std::vector<Dimension> captured_shape_;
  Names may_be_zero_;
  std::optional<std::int64_t> id_count_;
  bool is_fraction_ = false;
};

}  // namespace kiln
