// Finds the weights of a folder as the library that wrote it would.
#include <algorithm>
#include <chrono>
#include <format>

#include <kiln/data_files.hpp>
#include <kiln/support/json.hpp>

#include "files/readers.hpp"
#include "support/pattern.hpp"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// In the order in which transformers, and then diffusers, look. A file that comes later may be stale.
constexpr std::array weight_files{"model.safetensors",
                                  "model.safetensors.index.json",
                                  "pytorch_model.bin",
                                  "pytorch_model.bin.index.json",
                                  "diffusion_pytorch_model.safetensors.index.json",
                                  "diffusion_pytorch_model.safetensors",
                                  "diffusion_pytorch_model.bin.index.json",
                                  "diffusion_pytorch_model.bin"};

std::optional<fs::path> named_by_config(const fs::path& folder, const FileOpener& open) {
  if (!open.exists(folder / "config.json")) return std::nullopt;
  const auto config = parse_json(open(folder / "config.json").view, /*throws_on_syntax=*/false);
  const auto name = config.is_object() ? config.value("transformers_weights", Json()) : Json();
  return name.is_string() ? std::optional(file_within(folder, name)) : std::nullopt;
}

/// A writer makes the folder, then the configs, then the weights, perhaps under a temporary name, and an index last.
bool looks_unfinished(const fs::path& folder) {
  constexpr auto signs =
      R"(.*-\d+-of-\d+\.(?:safetensors|bin)|.*config\.json|\.tmp.*|.*\.(?:tmp|part|incomplete)|\..*\.(?:safetensors|bin)\..+)";
  return fs::is_empty(folder) || std::ranges::any_of(fs::directory_iterator(folder), [&](const fs::path& file) {
           return match_line(signs, file.filename()).has_value();
         });
}

fs::path weights_in(const fs::path& folder, const FileOpener& open) {
  if (open.exists(folder / "adapter_config.json")) {
    throw Error(display(folder) + " holds an adapter, which its library lays over other weights",
                "merge it with `merge_and_unload()`, and save that model in another folder");
  }
  if (const auto named = named_by_config(folder, open); named && open.exists(*named)) return *named;
  for (const auto* name : weight_files) {
    if (open.exists(folder / name)) return folder / name;
  }
  if (fs::exists(folder / ".metadata")) {
    throw Error(display(folder) + " is a distributed checkpoint",
                "join it with `python -m torch.distributed.checkpoint.format_utils dcp_to_torch`");
  }
  const auto lack = std::format(
      "the folder {} has none of `model.safetensors`, `pytorch_model.bin` and "
      "`diffusion_pytorch_model.safetensors`, nor an index of one",
      display(folder));
  if (!looks_unfinished(folder) || !may_be_written(folder)) throw Error(lack, "name the file itself");
  throw Error(lack + ", and may still be being written",
              "try again when the writer has finished, or name the file itself", Status::TryLater);
}

}  // namespace

bool may_be_written(const fs::path& path) {
  constexpr auto longest_pause = std::chrono::hours(1);
  const auto is_recent = [&](const fs::path& file) {
    std::error_code is_gone;  // A writer has just renamed it.
    const auto written = fs::last_write_time(file, is_gone);
    return is_gone ? !fs::is_symlink(file) : fs::file_time_type::clock::now() - written < longest_pause;
  };
  return is_recent(path) || (fs::is_directory(path) && std::ranges::any_of(fs::directory_iterator(path), is_recent));
}

fs::path weights_file(const fs::path& path, const FileOpener& open) {
  return fs::is_directory(path) ? weights_in(path, open) : path;
}

}  // namespace kiln
