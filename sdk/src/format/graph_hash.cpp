#include <algorithm>

#include <ATen/ATen.h>

#include <kiln/format/graph_hash.hpp>
#include <kiln/parallel.hpp>
#include <kiln/support/tensors.hpp>

#include "files/zip.hpp"

namespace kiln {
namespace {

/// As it lies in memory, and so in a file of PyTorch's, whatever the order of its dimensions.
std::string_view memory_of(const at::Tensor& dense) {
  return {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()};
}

at::Tensor made_dense(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
}

bool is_plain(const at::Tensor& tensor) { return tensor.layout() == at::kStrided && !tensor.is_meta(); }

std::string start_of(std::string_view bytes) {
  return std::to_string(bytes.size()).append(":").append(bytes.substr(0, 32));
}

/// It gives the pages back as it goes.
bool are_same_bytes(std::string_view one, std::string_view other) {
  constexpr std::size_t piece = std::size_t{8} << 20U;
  bool are_same = true;
  for (std::size_t start = 0; are_same && start < one.size(); start += piece) {
    are_same = one.substr(start, piece) == other.substr(start, piece);
    for (const auto& bytes : {one, other}) release_pages(bytes.substr(start, piece));
  }
  return are_same;
}

}  // namespace

GraphHash::GraphHash(const Model& model) {
  for (const auto& weight : model.weights()) {
    if (!weight.encoded) {
      if (weight.is_first_of_tie() && is_plain(weight.value)) know(weight.name, weight.masked_value());
      continue;
    }
    for (const auto& [part, tensor] : weight.encoded->parts) {
      know(part_name(weight.name, part), tensor);
      // LibTorch's quantized tensors keep a scale for each row, or one in all, in float64.
      if (tensor.scalar_type() == at::kFloat && tensor.squeeze().dim() <= 1)
        know(part_name(weight.name, part) + " in float64", tensor.to(at::kDouble));
    }
  }
}

/// Equal weights get a name of their own, since a proof cannot have shown that the file keeps them apart.
void GraphHash::know(const std::string& name, const at::Tensor& tensor) {
  const auto dense = made_dense(tensor);
  if (Known* twin = find_known(memory_of(dense))) {
    twin->name = text_hash(twin->name) + name;
  } else {
    by_start_.emplace(start_of(memory_of(dense)), std::make_unique<Known>(name, dense));
  }
  release_pages(dense);
}

GraphHash::Known* GraphHash::find_known(std::string_view bytes) const {
  const auto [first, end] = by_start_.equal_range(start_of(bytes));
  const auto same = std::find_if(
      first, end, [&](const auto& entry) { return are_same_bytes(bytes, memory_of(entry.second->tensor)); });
  return same == end ? nullptr : same->second.get();
}

std::string GraphHash::token_of(std::string_view bytes) const {
  const Known* same = find_known(bytes);
  auto token = same ? "@" + text_hash(same->name) : "=" + text_hash(bytes);
  release_pages(bytes);
  return token;
}

std::string GraphHash::token_of(const at::Tensor& tensor) const {
  return describe(tensor) + format_shape(is_plain(tensor) ? tensor.strides() : at::IntArrayRef()) +
         token_of(memory_of(made_dense(tensor.layout() == at::kStrided ? tensor : tensor.to_dense())));
}

void GraphHash::add(std::string_view text) { hashes_ += text_hash(text); }

void GraphHash::add_each(std::size_t count, const std::function<std::string(std::size_t)>& text_at) {
  Names texts(count);
  for_each_in_parallel(count, [&](std::size_t i) { texts[i] = text_at(i); });
  for (const auto& text : texts) add(text);
}

void GraphHash::add_archive(const Bytes& file) {
  ZipArchive archive(file);
  for (const auto* marker : {"constants.pkl", "archive_format"}) archive.enter_folder_of(marker);
  auto names = archive.names();
  std::erase_if(
      names, [](const std::string& name) { return name.starts_with("extra/") || name.ends_with("serialization_id"); });
  add_each(names.size(), [&](std::size_t i) {
    const auto entry = archive.read(names[i], /*is_checked=*/false);
    return text_hash(names[i]) + (names[i] == "data.pkl" ? tokens_of_pickle(entry.view) : token_of(entry.view));
  });
}

/// A scale stands in it as `G` and a big-endian double. To take other bytes for one does no harm, as its name tells
/// what they are.
std::string GraphHash::tokens_of_pickle(std::string_view pickle) const {
  std::string tokens;
  for (auto mark = pickle.find('G'); mark != std::string_view::npos; mark = pickle.find('G')) {
    tokens += text_hash(pickle.substr(0, mark + 1));
    pickle.remove_prefix(mark + 1);
    std::string number(pickle.substr(0, sizeof(double)));
    std::ranges::reverse(number);
    if (!by_start_.contains(start_of(number))) continue;
    tokens += token_of(number);
    pickle.remove_prefix(number.size());
  }
  return tokens + text_hash(pickle);
}

}  // namespace kiln
