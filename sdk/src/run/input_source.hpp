#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <kiln/examples.hpp>

namespace kiln {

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

  bool has_floating_data() const { return data_.defined() && data_.is_floating_point(); }
  c10::IValue make(const Sizes& axes, const c10::TypePtr& type, bool other_values, bool adds_rows_first = false) const;

  bool has_rows() const { return !shape_.empty() || !given_sizes_.empty(); }
  /// A value from a data set, in this input's type.
  c10::IValue conformed(const c10::IValue& value) const;

 private:
  void check_shape() const;
  at::Tensor generated(at::IntArrayRef sizes, const at::Generator& generator) const;

  InputSpec spec_;
  std::uint64_t seed_;
  std::vector<Dimension> shape_;
  at::Tensor data_;
  std::vector<std::int64_t> given_sizes_;
  std::vector<std::int64_t> captured_sizes_;
};

}  // namespace kiln
