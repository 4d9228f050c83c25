#include "emit/name_table.hpp"

#include <ranges>

#include "emit/proto.hpp"

namespace kiln::onnx {
namespace {

constexpr std::size_t largest_inline_constant = std::size_t{64} * 1024;

}  // namespace

bool NameTable::is_initializer(const Value& value) {
  const auto& data = value.facts().data;
  return data && (!data->weight.empty() || data->is_transposed || data->bytes.size() > largest_inline_constant);
}

std::string NameTable::unique(const std::string& wanted) {
  auto name = wanted;
  while (!taken_.insert(name).second) name = wanted + "_" + std::to_string(++repeats_[wanted]);
  return name;
}

std::string NameTable::name_for(const Value& value) {
  if (!value.exists()) return "";
  const auto& facts = value.facts();
  if (!facts.name.empty()) return facts.name;
  const auto [known, is_new] = serials_.try_emplace(identity_of(value), next_serial_);
  if (is_new) {
    const bool is_weight = facts.data && !facts.data->weight.empty();
    entries_[next_serial_++] = {unique(is_weight ? facts.data->weight : "/constant"), value};
  }
  return entries_.at(known->second).name;
}

std::string NameTable::find(const Value& value) const {
  if (!value.exists()) return "";
  if (!value.facts().name.empty()) return value.facts().name;
  const auto known = serials_.find(identity_of(value));
  return known == serials_.end() ? "" : entries_.at(known->second).name;
}

void NameTable::hand_over(const Value& from, const Value& to) {
  auto known = serials_.extract(identity_of(from));
  entries_.at(known.mapped()).value = to;
  known.key() = identity_of(to);
  serials_.insert(std::move(known));
}

void NameTable::keep_only(const std::function<bool(const std::string&)>& is_needed) {
  std::erase_if(serials_, [&](const auto& known) {
    const auto entry = entries_.find(known.second);
    if (is_needed(entry->second.name)) return false;
    taken_.erase(entry->second.name);
    entries_.erase(entry);
    return true;
  });
}

NameTable::Identity NameTable::identity_of(const Value& constant) {
  if (!is_initializer(constant)) return {nullptr, tensor_proto(constant).SerializeAsString(), {}};
  const Data& data = *constant.facts().data;
  Ints layout{static_cast<std::int64_t>(constant.type()), data.is_transposed};
  for (const auto& dim : constant.shape()) layout.push_back(dim.size.value());
  // A piece of a weight is cut anew for each use, so it is known by its bytes.
  return {data.weight.empty() ? static_cast<const void*>(&data) : data.bytes.data(), data.weight, std::move(layout)};
}

std::vector<NameTable::Entry> NameTable::entries_where(bool are_initializers) const {
  std::vector<Entry> chosen;
  for (const auto& entry : entries_ | std::views::values) {
    if (is_initializer(entry.value) == are_initializers) chosen.push_back(entry);
  }
  return chosen;
}

}  // namespace kiln::onnx
