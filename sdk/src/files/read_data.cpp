#include <format>
#include <map>

#include <kiln/data_files.hpp>

#include "files/readers.hpp"
#include "files/strict_json.hpp"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// The file that holds or lists the weights of a folder, as transformers and diffusers lay one out.
fs::path weights_in(const fs::path& folder, const FileOpener& open) {
  const Names stems{"model.safetensors", "diffusion_pytorch_model.safetensors", "pytorch_model.bin"};
  for (const auto& stem : stems) {
    for (const auto& name : {stem + ".index.json", stem}) {
      if (open.exists(folder / name)) return folder / name;
    }
  }
  if (fs::exists(folder / ".metadata")) {
    throw Error(display(folder) + " is a distributed checkpoint",
                "join it with `python -m torch.distributed.checkpoint.format_utils dcp_to_torch`");
  }
  throw Error(std::format("the folder {} has none of {}, nor an index of one", display(folder), list_names(stems)),
              "name the file itself");
}

/// The names of the tensors in each shard.
std::map<fs::path, Names> parse_index(const Bytes& index, const fs::path& folder) {
  const auto json = parse_json<StrictJson>(index.view);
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

fs::path weights_file(const fs::path& path, const FileOpener& open) {
  return fs::is_directory(path) ? weights_in(path, open) : path;
}

Datum read_data(const fs::path& file_or_folder, const FileOpener& open) {
  const auto path = weights_file(file_or_folder, open);
  const auto file = open(path);
  const auto kind = reading(path, [&] { return identify(file); });
  if (kind == FileKind::ShardIndex) return read_shards(path, file, open);
  return reading(path, [&] { return read_as(kind, file); });
}

}  // namespace kiln
