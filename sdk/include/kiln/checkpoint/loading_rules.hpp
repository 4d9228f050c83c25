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
  /// By JSON pointer, the texts of the values that a `config.json` may have and still describe this model.
  std::map<std::string, Names> settings;
  std::vector<SavedLayout> layouts;
};

/// The rules in a model file. Throws if its record is damaged.
LoadingRules read_loading_rules(const Bytes& model_file);

/// The checkpoint under the module's own names and shapes. Nothing if it is not in one of the library's layouts.
/// Where the names do not tell, a checkpoint is the library's if `path` is a folder, or lies beside a `config.json`.
std::optional<Datum> in_module_layout(const Datum& checkpoint, const std::filesystem::path& path, const Model& model,
                                      const LoadingRules& rules);

}  // namespace kiln::binding
