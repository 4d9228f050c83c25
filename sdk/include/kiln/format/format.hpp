#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <kiln/data_files.hpp>
#include <kiln/format/contents.hpp>
#include <kiln/model/model.hpp>

namespace kiln {

class Context;

/// What `save` was asked to write, beyond the model.
struct SaveOptions {
  Metadata metadata;
  bool freeze = false;
  bool pack = false;
  std::string key;
  Names keep;
  Literal::Table extra;
  bool will_verify = false;
};

/// Written bytes, opened again in the runtime that will serve them.
class Artifact {
 public:
  virtual ~Artifact() = default;

  /// The runtime's name, version and device.
  virtual std::string runtime() const = 0;
  /// The entry point's outputs, given a value for each argument of the saved model's signature.
  virtual c10::IValue run(const std::vector<c10::IValue>& arguments) const = 0;
  virtual NamedTensors weights() const = 0;

  /// One call, with whatever a server would do only once already done. For timing.
  virtual std::function<void()> prepare(const std::vector<c10::IValue>& arguments) const {
    return [this, arguments] { run(arguments); };
  }

  /// The calls to verify it on, if its dynamic axes are not the pipeline's.
  virtual const Examples* examples() const { return nullptr; }
  /// Whether its runtime rounds reduced types and draws random numbers as LibTorch does.
  virtual bool computes_as_libtorch() const { return true; }
  /// Where its values first leave the model's by more than `tolerance`, if it can tell. Asked only after a failure.
  virtual std::string first_difference(const Example& /*example*/, double /*tolerance*/) const { return {}; }
};

/// A kind of file that `save` can publish. Register one with KILN_FORMAT.
class Format {
 public:
  virtual ~Format() = default;

  /// False for a format that holds only weights. Those are compared bit for bit with `state_dict(model)`.
  virtual bool runs() const = 0;
  /// The options of `save` that only some formats take, and that this one does.
  virtual Names options() const { return {}; }
  /// What a stage before `save` must provide, besides the model.
  virtual Names needs() const { return {}; }
  /// What no stage before `save` may have provided, each with the reason, as in "cannot hold int8 weights".
  virtual std::map<std::string, std::string> obstacles() const { return {}; }

  /// `path` is in a staging folder. Files written beside it are published with it.
  virtual void write(Context& context, const SaveOptions& options, const std::filesystem::path& path) const = 0;
  virtual std::unique_ptr<Artifact> reopen(Context& context, const SaveOptions& options,
                                           const std::filesystem::path& path) const = 0;

  /// What a file holds, for `kiln inspect` and `compatible`. Nothing if it is not of this format.
  virtual std::optional<Contents> inspect(const std::filesystem::path& /*path*/) const { return std::nullopt; }
};

/// The persistent weights under the names that PyTorch would give them.
NamedTensors state_dict(const Model& model);

/// Writes the .pt2 that a model came from, with the model's weights.
void write_pt2(const std::filesystem::path& path, const Model& model, const Metadata& metadata);

}  // namespace kiln
