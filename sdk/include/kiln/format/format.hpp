#pragma once

// The kinds of file and folder that `save` can publish.

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include <kiln/data_files.hpp>
#include <kiln/format/contents.hpp>
#include <kiln/model/model.hpp>
#include <kiln/stage/artifact.hpp>
#include <kiln/support/configurable.hpp>

namespace kiln {

class Context;

/// What `save` tells every format. A format's own options are its members, as a stage's are.
struct SaveOptions {
  bool will_verify = false;  ///< If not, the pipeline may have no example inputs.
};

/// A kind of artifact. Register one with KILN_FORMAT. The options that it declares go in the table of `save`.
class Format : public Configurable {
 public:
  static constexpr const char* registry_kind = "format";

  /// False for a format that holds only weights. Those are compared bit for bit with `decoded_state_dict(model)`.
  virtual bool runs() const = 0;

  /// The model with the encodings that this format imposes, such as a narrower type. `write` and `reopen` get that
  /// model, and its drift is measured and bounded as if a stage had approximated it.
  virtual Model encoded(Model model) const { return model; }

  /// The calls that the artifact serves, by default the context's own. Each gets a context of its own, and is reopened
  /// and verified with that. `write` gets the first.
  virtual std::vector<EntryPoint> entry_points(const Context& context) const;

  /// Writes the artifact at `path`, which is in a staging folder. Files written beside it are published with it. If the
  /// format declares `writes_folder`, then `path` is an empty folder, and everything goes inside that.
  virtual void write(Context& context, const SaveOptions& options, const std::filesystem::path& path) const = 0;
  /// Adds what only one entry point needs, such as a file of its own. It is called for each, after `write`.
  virtual void write_entry_point(Context& /*context*/, const SaveOptions& /*options*/,
                                 const std::filesystem::path& /*path*/) const {}
  /// Opens what was written, as its users will. It must take nothing from the model that the artifact should hold.
  virtual std::unique_ptr<Artifact> reopen(Context& context, const SaveOptions& options,
                                           const std::filesystem::path& path) const = 0;

  /// What an artifact holds, for `kiln inspect` and `compatible`. Nothing if it is not of this format.
  virtual std::optional<Contents> inspect(const std::filesystem::path& /*path*/) const { return std::nullopt; }
};

/// The persistent weights under the names that PyTorch would give them. Throws if any is encoded.
NamedTensors state_dict(const Model& model);
/// The same, followed by each encoded weight as the float32 values that it stands for.
NamedTensors decoded_state_dict(const Model& model);

/// Writes the .pt2 that a model came from, with the model's weights. Throws if a stage has changed its graph.
void write_pt2(const std::filesystem::path& path, const Model& model, const Metadata& metadata);

}  // namespace kiln
