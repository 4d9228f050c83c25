#include "data/input_source.hpp"

#include <algorithm>
#include <format>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <kiln/data_files.hpp>
#include <kiln/limits.hpp>
#include <kiln/model/values.hpp>
#include <kiln/support/tensors.hpp>

namespace kiln {
namespace {

at::Tensor read_input(const InputSpec& spec, const std::filesystem::path& path, const FileOpener& open) {
  const auto data = read_data(path, open);
  const auto owner = display(path);
  const Datum& entry = data.as<at::Tensor>() && !spec.key ? data : data.at(spec.key.value_or(spec.name), owner);
  if (const auto* tensor = entry.as<at::Tensor>()) return *tensor;
  throw Error(std::format("the entry `{}` of {} is not a tensor of numbers", spec.key.value_or(spec.name), owner),
              "name a tensor with `key`, such as \"batch.0\", or give text with `value`");
}

/// Fractions move a little towards the mean of `data`, each by its own amount, since repeats would make ties, which
/// `topk` may break either way.
at::Tensor without_ties(const at::Tensor& picked, const at::Tensor& data, const at::Generator& generator) {
  const auto mean = data.nan_to_num(0, 0, 0).mean(at::kDouble).to(data.scalar_type());
  const auto steps = (0.02 * at::rand(picked.sizes(), generator)).to(data.scalar_type());
  return at::where(picked.frac().abs().gt(0), picked.lerp(mean, steps), picked);
}

/// Values of the same distribution as `data`, picked from it at random.
at::Tensor resampled(const at::Tensor& data, at::IntArrayRef sizes, const at::Generator& generator) {
  return without_ties(data.flatten().index({at::randint(data.numel(), sizes, generator, at::kLong)}), data, generator);
}

/// Further slices along an axis. Each feature keeps to its own values, on whose range a calibrated model relies.
at::Tensor further_slices(const at::Tensor& data, std::int64_t axis, at::IntArrayRef sizes,
                          const at::Generator& generator) {
  if (data.size(axis) < 2) return resampled(data, sizes, generator);
  return without_ties(data.gather(axis, at::randint(data.size(axis), sizes, generator, at::kLong)), data, generator);
}

at::Tensor resized(at::Tensor data, at::IntArrayRef sizes, const at::Generator& generator, bool adds_rows_first) {
  for (std::int64_t axis = 0; axis < data.dim(); ++axis) {
    auto added = data.sizes().vec();
    added[axis] = sizes[axis] - data.size(axis);
    if (added[axis] > 0 && data.numel() > 0) {
      // Integers are ids, masks or lengths, for which a repeat is the safest new value.
      const auto more = data.is_floating_point() ? further_slices(data, axis, added, generator)
                                                 : data.narrow(axis, -1, 1).expand(added);
      data = adds_rows_first && axis == 0 ? at::cat({more, data}) : at::cat({data, more}, axis);
    }
    if (added[axis] < 0) data = data.narrow(axis, 0, sizes[axis]);
  }
  return data;
}

/// Flips the end of each row, more of it in each next one, and half of the last.
at::Tensor padded(const at::Tensor& mask) {
  const auto result = mask.clone(at::MemoryFormat::Contiguous);
  const auto length = mask.size(-1);
  for (std::int64_t row = 0; row < mask.size(0); ++row) {
    const auto padding = length * (row + 1) / (2 * mask.size(0));
    result[row].narrow(-1, length - padding, padding).logical_not_();
  }
  return result;
}

std::vector<std::int64_t> literal_sizes(const Literal& literal) {
  const auto* list = literal.as<Literal::List>();
  if (!list) return {};
  auto sizes = list->empty() ? std::vector<std::int64_t>() : literal_sizes(list->front());
  sizes.insert(sizes.begin(), std::ssize(*list));
  return sizes;
}

Literal resized(Literal literal, at::IntArrayRef sizes) {
  auto* list = std::get_if<Literal::List>(&literal.value);
  if (!list || list->empty() || sizes.empty()) return literal;
  list->resize(sizes.front(), Literal(list->back()));
  for (auto& item : *list) item = resized(item, sizes.slice(1));
  return literal;
}

}  // namespace

Examples::Source::Source(InputSpec spec, const RecordedInput* recorded, std::uint64_t seed, const FileOpener& open)
    : spec_(std::move(spec)), seed_(seed) {
  const bool has_own_data = spec_.file || spec_.value;
  if (spec_.file) data_ = read_input(spec_, *spec_.file, open);
  if (recorded) {
    captured_sizes_ = recorded->sizes;
    may_be_zero_ = recorded->may_be_zero;
    captured_shape_ = recorded->spec.shape.value_or(std::vector<Dimension>());
    if (!spec_.shape && !spec_.range && !has_own_data) data_ = recorded->sample;
    if (!spec_.shape && !has_own_data) given_sizes_ = recorded->sizes;
    if (!spec_.shape) spec_.shape = recorded->spec.shape;
    if (!spec_.dtype && !spec_.file) spec_.dtype = recorded->spec.dtype;
    if (!has_own_data) spec_.value = recorded->spec.value;
  }
  if (data_.defined() && spec_.dtype) data_ = data_.to(dtype_named(*spec_.dtype));
  if (data_.defined()) given_sizes_ = data_.sizes().vec();
  if (spec_.value) given_sizes_ = literal_sizes(*spec_.value);

  if (spec_.shape) {
    shape_ = *spec_.shape;
    if (data_.defined()) check_shape();
  } else if (!spec_.value && (data_.defined() || recorded)) {
    for (const auto size : given_sizes_) shape_.push_back({.offset = size});
  } else if (!spec_.value) {
    throw Error(std::format("the input `{}` has no `shape`, `file` or `value`, and the model file does not describe it",
                            name()));
  }
}

void Examples::Source::check_shape() const {
  bool fits = std::ssize(shape_) == data_.dim();
  // Rows can be left out or added. Any other fixed size that differs is more likely a mistake, as of channel order.
  for (std::size_t i = 1; fits && i < shape_.size(); ++i)
    fits = !shape_[i].axis.empty() || shape_[i].offset == given_sizes_[i];
  if (fits) return;
  throw Error(std::format("the input `{}` has the shape {}, but its file holds {}", name(), format_shape(shape_),
                          describe(data_)));
}

bool Examples::Source::is_within_limit(const Sizes& axes) const {
  const auto count = most_elements(shape_, axes);
  return count <= limits::generated_elements || (data_.defined() && count <= 64.0 * static_cast<double>(data_.numel()));
}

bool Examples::Source::can_have(const Sizes& axes) const {
  const auto is_filled = [&](const Dimension& size) {
    const auto is_zero = [&](const std::string& axis) { return axes.at(axis) == 0; };
    return size_at(size, axes) > 0 || (size_at(size, axes) == 0 && std::ranges::all_of(axes_of(size), is_zero));
  };
  return is_within_limit(axes) && std::ranges::all_of(shape_, is_filled);
}

std::vector<std::int64_t> Examples::Source::sizes_at(const Sizes& axes) const {
  if (!is_within_limit(axes)) {
    throw Error(std::format("the input `{}` would have {:.0f} elements, and kiln generates at most {}", name(),
                            most_elements(shape_, axes), limits::generated_elements),
                "choose smaller sizes in its `shape`, or in [axes]");
  }
  std::vector<std::int64_t> sizes;
  for (const auto& size : shape_) sizes.push_back(size_at(size, axes));
  return sizes;
}

Examples::Sizes Examples::Source::axes_at(const std::vector<std::int64_t>& sizes) const {
  Sizes axes;
  for (std::size_t i = 0; i < std::min(shape_.size(), sizes.size()); ++i) {
    if (axes_of(shape_[i]).size() == 1) axes.emplace(shape_[i].axis, (sizes[i] - shape_[i].offset) / shape_[i].scale);
  }
  return axes;
}

Names Examples::Source::proven_axes() const {
  Names axes;
  for (std::size_t i = 0; i < std::min(shape_.size(), captured_shape_.size()); ++i) {
    if (!captured_shape_[i].axis.empty()) std::ranges::copy(axes_of(shape_[i]), std::back_inserter(axes));
  }
  return axes;
}

at::ScalarType Examples::Source::dtype() const {
  if (data_.defined()) return data_.scalar_type();
  if (spec_.dtype) return dtype_named(*spec_.dtype);
  return spec_.value ? literal_tensor(*spec_.value, std::nullopt, name()).scalar_type() : at::kFloat;
}

bool Examples::Source::may_be_ids() const {
  return !spec_.range && !spec_.value && at::isIntegralType(dtype(), /*includeBool=*/false);
}

bool Examples::Source::is_named_mask() const { return name().find("mask") != std::string::npos; }

bool Examples::Source::is_pixels() const {
  return !spec_.value && dtype() == at::kByte && shape_.size() >= 3 && !is_named_mask();
}

bool Examples::Source::is_mask_without_padding() const {
  if (!data_.defined() || data_.dim() < 2 || data_.numel() == 0 || id_count_ || is_pixels()) return false;
  if (!at::isIntegralType(dtype(), /*includeBool=*/true) && !is_named_mask()) return false;
  // PyTorch's own padding masks are false where they hide nothing.
  return data_.eq(1).all().item<bool>() || (dtype() == at::kBool && !data_.any().item<bool>());
}

bool Examples::Source::is_dummy() const {
  if (!data_.defined() || spec_.file || data_.numel() < 2 || is_named_mask()) return false;
  // Other integers, such as lengths, must agree with the other inputs.
  const bool can_be_drawn = data_.is_floating_point() || id_count_ || is_pixels();
  return can_be_drawn && data_.eq(data_.flatten()[0]).all().item<bool>();
}

bool Examples::Source::varies(Fill fill) const {
  if (fill != Fill::AsGiven && is_dummy()) return true;
  const bool may_vary = fill == Fill::Varied || (fill == Fill::VariedSamples && !spec_.file);
  return may_vary && data_.defined() && (id_count_ || is_mask_without_padding());
}

at::Tensor Examples::Source::generated(at::IntArrayRef sizes, const at::Generator& generator) const {
  if (id_count_) {
    // An int8 cannot hold every id of a large table.
    const auto count = dtype() == at::kLong
                           ? *id_count_
                           : std::min(*id_count_, std::int64_t{1} << (8 * at::elementSize(dtype()) -
                                                                      (at::isSignedType(dtype()) ? 1 : 0)));
    const auto ids = at::randint(count, sizes, generator, at::kLong);
    // With the last id in every call, the first call shows whether the model takes them all.
    ids.view(-1).slice(0, -1).fill_(count - 1);
    return ids.to(dtype());
  }
  if (at::isIntegralType(dtype(), /*includeBool=*/true)) {
    const auto [low, high] = spec_.range.value_or(std::pair(0.0, is_pixels() ? 256.0 : 2.0));
    return at::randint(static_cast<std::int64_t>(low), static_cast<std::int64_t>(high), sizes, generator, at::kLong)
        .to(dtype());
  }
  if (spec_.range) return at::empty(sizes, dtype()).uniform_(spec_.range->first, spec_.range->second, generator);
  return at::randn(sizes, generator, dtype());
}

c10::IValue Examples::Source::conformed(const c10::IValue& value) const {
  if (!value.isTensor()) return value;
  // Raw pixels for normalised ones would run, and give nonsense.
  if (value.toTensor().is_floating_point() != at::isFloatingType(dtype())) {
    throw Error(std::format("the data has {} for the input `{}`, which is {}",
                            dtype_name(value.toTensor().scalar_type()), name(), dtype_name(dtype())),
                "store the inputs as the model takes them");
  }
  return value.toTensor().to(dtype());
}

c10::IValue Examples::Source::make(const Sizes& axes, const c10::TypePtr& type, Fill fill, bool adds_rows_first) const {
  const bool other_values = fill == Fill::Other;
  const auto sizes = sizes_at(axes);
  std::uint64_t seed = seed_ * 2 + (other_values ? 1 : 0);
  for (const auto size : sizes) seed = seed * 1'000'003 + size;
  const auto generator = at::detail::createCPUGenerator(seed);
  const bool takes_tensor = unwrap_optional(type)->kind() == c10::TypeKind::TensorType;
  if (spec_.value && !takes_tensor) return typed_value(resized(*spec_.value, sizes), type, name());

  const bool is_varied = varies(fill);
  if (is_varied && is_mask_without_padding()) return padded(resized(data_, sizes, generator, false));

  const auto data = spec_.value ? literal_tensor(resized(*spec_.value, sizes), dtype(), name())
                    : data_.defined() && data_.numel() > 0 && !is_varied
                        ? resized(data_, sizes, generator, adds_rows_first)
                        : generated(sizes, generator);
  const bool can_vary =
      other_values && data.is_floating_point() && (spec_.value || data_.defined()) && data.numel() > 0;
  const auto values = can_vary ? resampled(data, data.sizes(), generator) : data;
  return is_fraction_ && values.is_floating_point() ? values.sigmoid() : values;
}

}  // namespace kiln
