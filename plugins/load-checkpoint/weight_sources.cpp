#include "weight_sources.hpp"

#include <format>

#include "settings.hpp"

namespace kiln::load_checkpoint {

std::vector<std::filesystem::path> WeightSources::folders(const FileOpener& open) const {
  std::vector<std::filesystem::path> found;
  if (adapter) found.push_back(*adapter);
  for (const auto& checkpoint : checkpoints | std::views::reverse) {
    if (const auto folder = library_folder(checkpoint, open)) found.push_back(*folder);
  }
  return found;
}

std::optional<std::filesystem::path> WeightSources::latest_file(const FileOpener& open) const {
  if (adapter) return adapter_file(*adapter, open);
  return checkpoints.empty() ? std::nullopt : std::optional(weights_file(checkpoints.back(), open));
}

bool was_overwritten(const std::filesystem::path& folder, const binding::LoadingRules& rules) {
  if (places::is_remote(folder) || !places::is_folder(folder)) return false;
  return std::ranges::any_of(rules.awaited_files, [&](const auto& entry) {
    const auto file = file_within(folder, entry.first);
    return !places::is_file(file) || digests_of(file).sha256 != entry.second;
  });
}

void require_own_weights_to_suit(const std::optional<Adapter>& adapter, bool stands_for_checkpoint,
                                 const binding::LoadingRules& rules, const HasWeightsOf& has_weights_of) {
  if (!rules.awaited_checkpoint.empty()) {
    throw Error("the model file has only stand-ins for its large weights",
                std::format("name a `checkpoint`, such as {}, from which it was captured", rules.awaited_checkpoint));
  }
  if (!adapter) {
    if (rules.awaited_adapter.empty()) return;
    throw Error(std::format("the model file has only the base weights of the adapter {}", rules.awaited_adapter),
                "name the adapter's folder in `adapter`");
  }
  if (rules.has_merged_adapter) {
    throw Error("the model file's own weights have an adapter merged into them already",
                "give the base weights as `checkpoint`, and the adapter as `adapter`");
  }
  // Where either has no name, only the pipeline can say that they belong together.
  if (!stands_for_checkpoint && (rules.base_name.empty() || adapter->base().empty())) return;
  // A folder may have been written again since the capture, and has many names.
  const bool is_folder = std::filesystem::is_directory(adapter->base());
  if (is_folder ? has_weights_of(adapter->base()) : !rules.base_name.empty() && adapter->base() == rules.base_name)
    return;
  const auto doubt =
      is_folder
          ? std::format("the adapter was trained on `{}`, which has other weights than the model file", adapter->base())
          : std::format("the adapter was trained on `{}`, and the model file's own weights are {}", adapter->base(),
                        rules.base_name.empty() ? "unnamed" : "`" + rules.base_name + "`");
  throw Error(doubt,
              "name the folder in `adapter` of `load-checkpoint`, and its base weights in `checkpoint`; or export it "
              "with `kiln export hf:ADAPTER`");
}

}  // namespace kiln::load_checkpoint
