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
      R"(.*-\d+-of-\d+\.(?:safetensors|bin)|.*config\.json|.*\.distcp|\.tmp.*|.*\.(?:tmp|part|incomplete)|\..*\.(?:safetensors|bin)\..+)";
  const auto files = places::entries(folder);
  return files.empty() || std::ranges::any_of(files, [&](const fs::path& file) {
           return match_line(signs, file.filename()).has_value();
         });
}

std::optional<fs::path> file_ending_in(const fs::path& folder, std::string_view ending) {
  for (const auto& file : places::entries(folder)) {
    if (file.native().ends_with(ending)) return file;
  }
  return std::nullopt;
}

/// DeepSpeed saves each step in a subfolder, whose name it calls a tag, and puts the last tag in `latest`.
std::optional<fs::path> deepspeed_step(const fs::path& folder) {
  auto step = (fs::weakly_canonical(fs::absolute(folder)) / "").parent_path();
  if (places::is_file(step / "latest")) {
    const auto tag = split(map_file(step / "latest").view.substr(0, limits::name_bytes), '\n');
    if (!tag.empty()) step = file_within(step, tag.front());
  }
  return file_ending_in(step, "_model_states.pt") ? std::optional(step) : std::nullopt;
}

/// Under ZeRO, the float32 weights lie in the optimizer's partitions, in a layout that only DeepSpeed knows.
void refuse_deepspeed(const fs::path& folder) {
  const auto step = deepspeed_step(folder);
  if (!step) return;
  const auto cause = display(folder) + " is a DeepSpeed checkpoint";
  if (!file_ending_in(*step, "_optim_states.pt"))
    throw Error(cause, std::format("name {} as the checkpoint", display(*file_ending_in(*step, "_model_states.pt"))));
  const auto run = step->parent_path();
  const auto converted = display(step->native() + "-fp32");
  throw Error(cause + ", with its weights in ZeRO's partitions",
              std::format("convert it in the training environment, and then name {} as the checkpoint:\n"
                          "    python -m deepspeed.utils.zero_to_fp32 {} {} --tag {}",
                          converted, shell_word(display(run)), shell_word(converted), shell_word(step->filename())));
}

fs::path weights_in(const fs::path& folder, const FileOpener& open) {
  if (open.exists(folder / "adapter_config.json")) {
    throw Error(
        display(folder) + " holds an adapter, which its library lays over other weights",
        "give it as `adapter` of `load-checkpoint`, with those weights as `checkpoint`; adapters cannot be averaged");
  }
  if (const auto named = named_by_config(folder, open); named && open.exists(*named)) return *named;
  for (const auto* name : weight_files) {
    if (open.exists(folder / name)) return folder / name;
  }
  for (const auto* name : {whole_index, first_ranks_index}) {
    if (open.exists(folder / name)) return folder / name;
  }
  refuse_deepspeed(folder);
  if (const auto index = folder / "pytorch_model_fsdp_0" / whole_index; open.exists(index)) return index;  // accelerate
  const auto lack = std::format(
      "the folder {} has none of `model.safetensors`, `pytorch_model.bin` and "
      "`diffusion_pytorch_model.safetensors`, nor an index of one, nor the `.metadata` of a distributed checkpoint",
      display(folder));
  if (!looks_unfinished(folder) || !may_be_written(folder)) throw Error(lack, "name the file itself");
  throw Error(lack + ", and may still be being written",
              "try again when the writer has finished, or name the file itself", Status::TryLater);
}

}  // namespace

bool may_be_written(const fs::path& path) {
  constexpr auto longest_pause = std::chrono::hours(1);
  const auto is_recent = [&](const fs::path& file) {
    const auto written = places::written(file);  // If it is gone, a writer has just renamed it.
    return written ? std::chrono::system_clock::now() - *written < longest_pause : !fs::is_symlink(file);
  };
  return is_recent(path) || std::ranges::any_of(places::entries(path), is_recent);
}

fs::path weights_file(const fs::path& path, const FileOpener& open) {
  return places::is_folder(path) ? weights_in(path, open) : path;
}

}  // namespace kiln
