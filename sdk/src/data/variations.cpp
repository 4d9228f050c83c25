// More samples than a capture's batch has, made from its own values.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <kiln/data/drift.hpp>
#include <kiln/data/selection.hpp>
#include <kiln/model/values.hpp>

namespace kiln {
namespace {

constexpr std::int64_t enough_rows = 32;
constexpr std::size_t most_variations = 16;

/// About half of the tokens become others of the batch. The first, and 0, are usually special.
at::Tensor with_other_tokens(const at::Tensor& ids, const at::Generator& generator) {
  const auto drawn = ids.flatten().index({at::randint(ids.numel(), ids.sizes(), generator, at::kLong)});
  const auto is_replaced = at::rand(ids.sizes(), generator).lt(0.5) & ids.gt(0) & at::arange(ids.size(-1)).gt(0);
  return at::where(is_replaced, drawn, ids);
}

at::Tensor shifted(const at::Tensor& images, const at::Generator& generator) {
  const auto shift = [&](std::int64_t axis) {
    return at::randint(images.size(axis), {}, generator).item<std::int64_t>();
  };
  return images.roll({shift(-2), shift(-1)}, {-2, -1});
}

/// An image moves, which keeps it an image. Any other value comes from the same place in some row.
at::Tensor with_other_floats(const at::Tensor& values, const at::Generator& generator) {
  if (values.dim() >= 4) return shifted(values, generator);
  return values.gather(0, at::randint(values.size(0), values.sizes(), generator, at::kLong));
}

/// Masks, lengths and offsets stay as they are, since other inputs must agree with them.
at::Tensor varied(const at::Tensor& tensor, const at::Generator& generator) {
  if (tensor.dim() < 2 || tensor.numel() == 0 || tensor.layout() != at::kStrided || tensor.is_complex()) return tensor;
  if (tensor.scalar_type() == at::kByte && tensor.dim() > 2) {
    const bool has_channels_last = tensor.size(-1) <= 4;
    return has_channels_last ? shifted(tensor.movedim(-1, 0), generator).movedim(0, -1) : shifted(tensor, generator);
  }
  if (tensor.is_floating_point()) return is_discrete(tensor) ? tensor : with_other_floats(tensor, generator);
  return tensor.max().item<std::int64_t>() > 1 ? with_other_tokens(tensor, generator) : tensor;
}

/// The results in the output that has the fewest: one for each sample, or for each token.
std::int64_t rows_in(const c10::IValue& outputs) {
  auto fewest = enough_rows;
  for (const auto& [name, leaf] : flatten(outputs)) {
    if (!leaf.isTensor() || leaf.toTensor().is_nested()) continue;
    const auto& tensor = leaf.toTensor();
    fewest = std::min(fewest, tensor.numel() / (tensor.dim() < 2 ? 1 : std::max<std::int64_t>(tensor.size(-1), 1)));
  }
  return std::max<std::int64_t>(fewest, 1);
}

}  // namespace

std::optional<Example> variation_of(const Example& example, std::uint64_t seed) {
  const auto generator = at::detail::createCPUGenerator(seed);
  auto other = example;
  other.id = next_example_id();
  bool has_changed = false;
  for (auto& [name, value] : other.arguments) {
    value = map_tensors(value, [&](const at::Tensor& tensor) {
      auto result = varied(tensor, generator);
      has_changed = has_changed || (!result.is_same(tensor) && !result.equal(tensor));
      return result;
    });
  }
  return has_changed ? std::optional(other) : std::nullopt;
}

std::vector<Example> variations_for(const Model& model, const Example& first, const Example& source,
                                    std::uint64_t seed) {
  const auto rows = rows_in(model.run(first));
  std::vector<Example> found;
  if (selection_in(model, first.entry) == Selection::Rows) return found;  // Each of its candidates is a result.
  for (std::size_t i = 0; i < most_variations && rows < enough_rows && std::ssize(found) * rows < enough_rows; ++i) {
    const auto other = variation_of(source, seed * most_variations + i);
    if (!other) continue;
    try {
      model.run(*other);
    } catch (const std::exception&) {
      continue;  // It has broken some rule of the model's inputs.
    }
    found.push_back(*other);
  }
  return found;
}

}  // namespace kiln
