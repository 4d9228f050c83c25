#include <kiln/model/operators.hpp>

#include "files/readers.hpp"
#include "model/architecture.hpp"
#include "pt2/exported.hpp"

namespace kiln {
namespace {

std::shared_ptr<const Architecture> load_architecture(const Bytes& file) {
  const auto kind = identify(file);
  try {
    if (kind == FileKind::TorchScript) return load_torchscript(file);
    if (kind == FileKind::Pt2) return load_pt2(file);
  } catch (const UnknownOperator&) {
    if (!define_installed_operators()) throw;
    return load_architecture(file);
  }
  throw Error("it has weights but no graph, so it cannot be the `model`",
              "give it as `checkpoint`, and capture the architecture once with `kiln capture`, torch.export, "
              "torch.jit.trace or torch.jit.script");
}

}  // namespace

Model Model::load(const std::filesystem::path& path, const FileOpener& open) {
  const auto file = open(path);
  const auto architecture = reading(path, [&] { return load_architecture(file); });
  return {architecture, architecture->weights()};
}

}  // namespace kiln
