#pragma once

// What `kiln capture` has recorded of how the model's own code loads a checkpoint. docs/python.md has the format.

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <kiln/data_files.hpp>
#include <kiln/files/state_dict.hpp>
#include <kiln/model/model.hpp>

namespace kiln {

/// The extra files of a TorchScript file or a .pt2, less those that kiln itself put there.
Metadata users_extra_files(const Bytes& model_file);

}  // namespace kiln

namespace kiln::binding {

/// Makes some of a module's weights from the tensors that its library saves.
struct Conversion {
  Names keys;
  std::function<NamedTensors(std::vector<at::Tensor>)> apply;
};

/// A way in which the library saves one part of the model. Its names are relative to that layer.
struct SavedLayout {
  std::string layer;
  std::vector<Conversion> conversions;
};

/// By JSON pointer, the texts of the values that a setting may have.
using Settings = std::map<std::string, Names>;

/// All that the record says about loading.
struct LoadingRules {
  /// False for a model file that has no such record. Everything else is then empty.
  bool are_known = false;
  LayerVersions versions;
  /// The layers that have loading code of their own, with the versions that it takes as they are. 0 stands for none.
  std::map<std::string, std::set<std::int64_t>> plain_versions;
  /// As it was at the capture, by its key.
  std::map<std::string, Datum> extra_state;
  /// The weights that the library left random, each with its first value.
  std::map<std::string, double> untrained;
  /// The weights that the library never saves, since it computes them.
  std::set<std::string> unsaved;
  /// Globs of the keys that the library passes over, such as those of a head for another task.
  Names unread;
  /// What a `config.json` may say and still describe this model. A setting that it lacks is not compared.
  Settings settings;
  /// The same for the folder's other files, by their names. Here a setting that a file lacks counts as null.
  std::map<std::string, Settings> other_settings;
  /// The same for the settings of an image processor, which matter only to a pipeline that has `preprocess`.
  std::map<std::string, Settings> processor_settings;
  /// How many labels its head has, if it classifies.
  std::optional<std::size_t> labels;
  /// The layers that the library saves apart from the rest, each in a subfolder of its name.
  Names subfolders;
  /// The names of the layers that have more than one.
  std::set<std::string> shared_layers;
  /// The name under which an adapter knows the model file's own weights. Empty if they may have been trained since.
  std::string base_name;
  /// The adapter for which those weights are only the base, if the capture was made for one.
  std::string awaited_adapter;
  /// The folder with the weights of a model that was too large to capture with them. The file has only stand-ins.
  std::string awaited_checkpoint;
  /// The SHA-256 that each file of weights in either folder had at the capture, by its name.
  Metadata awaited_files;
  /// Whether an adapter has been merged into them.
  bool has_merged_adapter = false;
  std::vector<SavedLayout> layouts;
  /// As JSON, how the int8 weights and scales of a model that was trained for them follow from its checkpoint.
  std::string quantization;
};

/// The rules in a model file. Throws if its record is damaged.
LoadingRules read_loading_rules(const Bytes& model_file);

/// The checkpoint under the module's own names and shapes. Nothing if it is not in one of the library's layouts.
/// Where the names do not tell, a checkpoint is the library's if `path` is a folder, or lies beside a `config.json`.
std::optional<Datum> in_module_layout(const Datum& checkpoint, const std::filesystem::path& path, const Model& model,
                                      const LoadingRules& rules);

}  // namespace kiln::binding
