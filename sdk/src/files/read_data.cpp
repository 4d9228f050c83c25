#include <format>
#include <map>

#include <kiln/data_files.hpp>
#include <kiln/files/distributed.hpp>

#include "files/cursor.hpp"
#include "files/readers.hpp"
#include "files/strict_json.hpp"

namespace kiln {
namespace {

namespace fs = std::filesystem;

StrictJson parse_whole(std::string_view text) {
  try {
    return parse_json<StrictJson>(text);
  } catch (const StrictJson::parse_error& error) {
    if (error.byte > text.size()) throw CutShort();
    throw;
  }
}

/// The names of the tensors in each shard.
std::map<fs::path, Names> parse_index(const Bytes& index, const fs::path& folder) {
  const auto json = parse_whole(index.view);
  if (!json.contains("weight_map")) throw Error("it is JSON, but no index of shards with a `weight_map`");
  std::map<fs::path, Names> shards;
  for (const auto& [key, file] : json["weight_map"].items()) {
    if (!file.is_string()) throw Error(std::format("its `weight_map` names no file for `{}`", key));
    shards[file_within(folder, file)].push_back(key);
  }
  return shards;
}

Datum read_shards(const fs::path& index_path, const Bytes& index, const FileOpener& open) {
  Datum::Mapping joined;
  for (const auto& [path, keys] : reading(index_path, [&] { return parse_index(index, index_path.parent_path()); })) {
    if (!places::exists(path) && !may_be_written(fs::absolute(index_path).parent_path())) {
      throw Error(std::format("{} lists {}, which is missing, and the folder has not changed for an hour",
                              display(index_path), display(path)),
                  "copy or save the checkpoint again");
    }
    if (!places::exists(path)) {
      throw Error(std::format("{} lists {}, which is missing, and may still be being written", display(index_path),
                              display(path)),
                  "try again when the writer has finished", Status::TryLater);
    }
    const auto file = open(path);
    const auto shard = reading(path, [&] { return read_data(file); });
    const auto members = shard.members();
    const std::map<std::string, const Datum*> by_key(members.begin(), members.end());
    for (const auto& key : keys) {
      if (!by_key.contains(key)) {
        throw Error(std::format("{} lacks `{}`, which the index places there", display(path), key));
      }
      joined.entries.emplace_back(Datum{key}, *by_key.at(key));
    }
  }
  return {std::move(joined)};
}

/// Goes by the names alone, so that planning downloads nothing.
std::vector<fs::path> likely_files_behind(const fs::path& path) {
  const bool is_index = path.extension() == ".json" || path.filename() == ".metadata";
  if (!is_index && !places::is_folder(path)) return {};
  auto files = places::entries(is_index ? path.parent_path() : path);
  const Names endings{".safetensors", ".bin", ".distcp", ".metadata", ".index.json", "/config.json"};
  std::erase_if(files, [&](const fs::path& file) {
    return std::ranges::none_of(endings, [&](const auto& ending) { return file.native().ends_with(ending); });
  });
  return files;
}

Datum read_as(FileKind kind, const Bytes& file) {
  Allowance allowance(file.view.size());
  switch (kind) {
    case FileKind::TorchSave:
    case FileKind::TorchScript: return read_torch_save(ZipArchive(file), allowance);
    case FileKind::LegacyTorchSave: return read_legacy(file, allowance);
    case FileKind::Pickle: return read_plain_pickle(file, allowance);
    case FileKind::Safetensors: return read_safetensors(file);
    case FileKind::Npy: return read_npy(file);
    case FileKind::Npz: return read_npz(ZipArchive(file));
    case FileKind::ShardIndex: throw Error("it is JSON, not tensors");
    case FileKind::Pt2: break;
  }
  throw Error("it is an exported program, not a checkpoint", "give it as `model` to use its weights");
}

}  // namespace

Datum read_data(const Bytes& file) { return read_as(identify(file), file); }

Metadata read_header(const Bytes& file) {
  return identify(file) == FileKind::Safetensors ? read_safetensors_metadata(file) : Metadata();
}

Datum map_data(const fs::path& file_or_folder, const FileOpener& open) {
  const auto file = open(weights_file(file_or_folder, open));
  if (reading(file_or_folder, [&] { return identify(file); }) != FileKind::Npz) return read_data(file_or_folder, open);
  return reading(file_or_folder, [&] { return read_npz(ZipArchive(file), /*stays_mapped=*/true); });
}

std::vector<fs::path> files_behind(const fs::path& path) {
  if (places::is_remote(path)) return likely_files_behind(path);
  std::vector<fs::path> files;
  const auto note = [&](const fs::path& file) { return fs::exists(files.emplace_back(file)); };
  try {
    const auto first = weights_file(path, {map_file, note});
    if (!fs::is_regular_file(first)) return files;
    if (is_distributed_index(first))
      std::ranges::copy(fs::directory_iterator(fs::absolute(first).parent_path()), std::back_inserter(files));
    const auto file = map_file(first);
    if (file.view.starts_with("PK") || identify(file) != FileKind::ShardIndex) return files;
    std::ranges::copy(std::views::keys(parse_index(file, first.parent_path())), std::back_inserter(files));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whoever reads it says what is wrong
  }
  return files;
}

Datum read_data(const fs::path& file_or_folder, const FileOpener& open) {
  const auto path = weights_file(file_or_folder, open);
  if (is_distributed_index(path)) {
    DistributedCheckpoint checkpoint(path, open);
    checkpoint.read(checkpoint.outline());
    return checkpoint.outline();
  }
  const auto file = open(path);
  const auto kind = reading(path, [&] { return identify(file); });
  if (kind == FileKind::ShardIndex) return read_shards(path, file, open);
  return reading(path, [&] { return read_as(kind, file); });
}

}  // namespace kiln
