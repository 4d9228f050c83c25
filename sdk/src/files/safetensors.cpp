#include <algorithm>
#include <bit>
#include <format>
#include <map>

#include <ATen/ATen.h>

#include <kiln/data_files.hpp>
#include <kiln/staging.hpp>
#include <kiln/support/tensors.hpp>

#include "files/cursor.hpp"
#include "files/readers.hpp"
#include "files/stored_tensor.hpp"
#include "files/strict_json.hpp"
#include "support/libtorch/dtypes.hpp"
#include "support/scratch_copy.hpp"

namespace kiln {
namespace {

Error damaged(const std::string& detail) {
  return Error("its safetensors header is damaged: " + detail, "copy or save the file again");
}

Datum read_entry(const std::string& name, const StrictJson& entry, const Bytes& data) {
  const auto code = entry.at("dtype").get<std::string>();
  const auto dtype = find_dtype(&DtypeSpelling::safetensors, code);
  if (!dtype) return {Datum::Opaque{"a tensor of type " + code, /*is_tensor=*/true}};
  const TensorLayout layout{.dtype = *dtype, .sizes = entry.at("shape").get<std::vector<std::int64_t>>()};
  if (dense_size(layout) != data.view.size())
    throw damaged(std::format("the size of `{}` disagrees with its shape", name));
  return {tensor_in(data, layout)};
}

/// Early writers did not pad the header, so that each tensor would have to be copied into memory to be aligned.
Bytes aligned(const StrictJson& header, const Bytes& data) {
  constexpr std::size_t worth_a_file = std::size_t{16} << 20U;
  std::size_t misplaced = 0;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const auto dtype = find_dtype(&DtypeSpelling::safetensors, entry.at("dtype").get<std::string>());
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
    if (dtype && std::bit_cast<std::uintptr_t>(data.view.data()) % c10::elementSize(*dtype) != 0)
      misplaced += end - begin;
  }
  return std::min(misplaced, data.view.size()) < worth_a_file ? data : scratch_copy(data.view).value_or(data);
}

Datum read_entries(const StrictJson& header, const Bytes& data) {
  std::multimap<std::pair<std::size_t, std::size_t>, std::string> by_place;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__")
      by_place.emplace(entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>(), name);
  }
  std::map<std::string, Datum> tensors;
  Cursor cursor(data.view);
  for (const auto& [place, name] : by_place) {
    const auto [begin, end] = place;
    if (begin != cursor.position() || end < begin) {
      throw damaged(std::format("`{}` does not start where the tensor before it ends", name));
    }
    tensors[name] = read_entry(name, header.at(name), {cursor.take(end - begin), data.owner});
  }
  if (cursor.remaining() > 0) throw damaged(count_of(cursor.remaining(), "byte") + " of the file belong to no tensor");

  Datum::Mapping result;
  for (const auto& [name, tensor] : tensors) result.entries.emplace_back(Datum{name}, tensor);
  if (const auto metadata = header.find("__metadata__"); metadata != header.end()) {
    for (const auto& [dropped, kept] : metadata->items()) {
      const auto tied = tensors.find(kept.get<std::string>());
      if (tied != tensors.end() && !tensors.contains(dropped))
        result.entries.emplace_back(Datum{dropped}, tied->second);
    }
  }
  return {std::move(result)};
}

}  // namespace

Datum read_safetensors(const Bytes& file) {
  Cursor cursor(file.view);
  try {
    const auto header = parse_json<StrictJson>(cursor.counted<std::uint64_t>());
    return read_entries(header, aligned(header, file.slice(cursor.position(), cursor.remaining())));
  } catch (const StrictJson::exception& error) {
    throw damaged(error.what());
  }
}

Metadata read_safetensors_metadata(const Bytes& file) {
  const auto metadata = parse_json<StrictJson>(Cursor(file.view).counted<std::uint64_t>())["__metadata__"];
  return metadata.is_object() ? metadata.get<Metadata>() : Metadata();
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors, Metadata metadata) {
  NamedTensors stored;
  std::map<TensorIdentity, std::string> first_names;
  for (const auto& [name, tensor] : tensors) {
    const auto [first, is_new] = first_names.emplace(identity_of(tensor), name);
    if (is_new) {
      stored.emplace_back(name, tensor);
    } else {
      metadata[name] = first->second;
    }
  }
  // Widest first keeps every tensor aligned, since the format allows no gaps.
  std::ranges::stable_sort(stored, std::greater(), [](const auto& entry) { return entry.second.element_size(); });

  metadata.emplace("format", "pt");
  StrictJson header{{"__metadata__", metadata}};
  std::size_t offset = 0;
  for (const auto& [name, tensor] : stored) {
    const auto code = spell_dtype(&DtypeSpelling::safetensors, tensor.scalar_type());
    if (code.empty()) throw Error(std::format("safetensors cannot hold `{}`, a {}", name, describe(tensor)));
    header[name] = {
        {"dtype", code}, {"shape", tensor.sizes().vec()}, {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  auto text = header.dump();
  text.append((8 - text.size() % 8) % 8, ' ');

  OutputFile file(path);
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
  file.write({length.data(), length.size()});
  file.write(text);
  for (const auto& [name, tensor] : stored) file.write(bytes_of(tensor.contiguous()));
  file.close();
}

}  // namespace kiln
