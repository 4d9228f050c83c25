#pragma once

// One checkpoint, and where the model's weights lie in it.

#include <deque>
#include <filesystem>
#include <optional>
#include <set>

#include <kiln/checkpoint/binding.hpp>
#include <kiln/files/distributed.hpp>
#include <kiln/kiln.hpp>

namespace kiln::load_checkpoint {

/// What the pipeline says about where the weights are.
struct Directions {
  std::optional<std::string> key;
  std::optional<std::string> prefix;
  std::optional<Literal::Table> overlay;
  Literal::Table renames;
  bool is_strict = true;
  Names unwanted;
  binding::StatedForms forms;
  bool will_be_proven = false;     ///< Whether `expect` will show if anything besides the weights matters.
  std::set<std::string> supplied;  ///< The weights that an adapter brings, so that the checkpoint need not.
};

/// The weights of the layers that the model's library saves in subfolders, by the model's names.
NamedTensors weights_in_subfolders(const std::filesystem::path& folder, const binding::LoadingRules& rules,
                                   const FileOpener& open);

/// A checkpoint that has been found to fit. Its readings point into it, so it stays where it is.
class Checkpoint {
 public:
  /// Throws unless it has the model's weights, and nothing else that the outputs depend on.
  Checkpoint(std::filesystem::path path, const Model& model, const binding::LoadingRules& rules,
             const Directions& directions, const Context& context);
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  ~Checkpoint() = default;

  const std::filesystem::path& path() const { return path_; }
  const binding::Reading& reading() const { return reading_; }
  const std::optional<binding::Reading>& overlay() const { return overlay_; }

  /// An entry besides the weights. `owner` names the checkpoint in the error.
  const Datum& entry(const std::string& key, std::string_view owner);
  /// All that it holds. Of a distributed checkpoint, only the tensors that have been needed are there.
  Datum content() const;

 private:
  void find_weights(const Model& model, const binding::LoadingRules& rules, const Directions& directions);
  void add_subfolders(const Model& model, const binding::LoadingRules& rules, const FileOpener& open);
  void read_pieces(const binding::Reading& reading);
  const Datum& in_model_layout() const { return converted_ ? *converted_ : content_; }

  std::filesystem::path path_;
  std::optional<DistributedCheckpoint> distributed_;
  Datum content_;
  std::optional<Datum> converted_;
  std::deque<Datum> from_subfolders_;
  binding::Reading reading_;
  std::optional<binding::Reading> overlay_;
};

}  // namespace kiln::load_checkpoint
