#include "training_run.hpp"

#include <algorithm>
#include <format>

#include <kiln/support/json.hpp>

namespace kiln::load_checkpoint {
namespace {

/// The file is named from where the training ran, and the folder may have moved since.
std::optional<std::filesystem::path> ranked_first(const std::filesystem::path& ranking) {
  const auto json = parse_json(map_file(ranking).view, /*throws_on_syntax=*/false);
  const Json::json_pointer first("/storage/0/logpath");
  if (!json.contains(first) || !json[first].is_string()) return std::nullopt;
  return ranking.parent_path() / std::filesystem::path(json[first].get<std::string>()).filename();
}

}  // namespace

LogdirEntry find_in_logdir(const std::filesystem::path& logdir, const std::string& name, Review& review) {
  const auto folder = places::is_folder(logdir / "checkpoints") ? logdir / "checkpoints" : logdir;
  if (folder == logdir) review.has_file(logdir / "checkpoints");  // Its coming would change the answer.

  // Catalyst 22 writes the latest weights into "model.best.pth". Only its ranking knows the best.
  for (const auto& ranking : {folder / "model.storage.json", folder / "runner.storage.json"}) {
    if (name != "best" || !review.has_file(ranking)) continue;
    if (const auto best = ranked_first(ranking); best && review.has_file(*best)) return {best, ranking};
    review.error("logdir", display(ranking) + " does not list first a checkpoint that exists",
                 "name the file in `checkpoint`");
    return {};
  }
  for (const auto& file :
       {name + ".pth", "model." + name + ".pth", name, "runner." + name + ".pth", name + "_full.pth"}) {
    if (review.has_file(folder / file)) return {folder / file};
  }
  Names present;
  for (const auto& entry : places::entries(folder)) present.push_back(entry.filename());
  review.error(review.is_set("checkpoint_name") ? "checkpoint_name" : "logdir",
               std::format("{} has no checkpoint `{}`", display(folder), name), "it holds " + list_names(present));
  return {};
}

std::optional<std::int64_t> training_step(const Datum& checkpoint) {
  // Steps come before epochs, since they tell more checkpoints apart.
  for (const auto* name : {"global_step", "global_steps", "global_batch_step", "step", "steps", "iteration", "iter",
                           "iter_num", "num_updates", "global_epoch_step", "epoch_step", "epoch"}) {
    for (const auto* owner : {"", "meta", "state", "trainer_state"}) {
      const Datum* entry = checkpoint.find(child_name(owner, name));
      if (!entry) continue;
      if (const auto* count = entry->as<std::int64_t>()) return *count;
      const auto* tensor = entry->as<at::Tensor>();
      if (tensor && tensor->numel() == 1 && at::isIntegralType(tensor->scalar_type(), /*includeBool=*/false))
        return tensor->item<std::int64_t>();
    }
  }
  return std::nullopt;
}

}  // namespace kiln::load_checkpoint
