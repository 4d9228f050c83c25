#include "files/readers.hpp"
#include "model/architecture.hpp"
#include "pt2/exported.hpp"

namespace kiln {

Model Model::load(const std::filesystem::path& path, const FileOpener& open) {
  const auto file = open(path);
  const auto architecture = reading(path, [&] {
    const auto kind = identify(file);
    if (kind == FileKind::TorchScript) return load_torchscript(file);
    if (kind == FileKind::Pt2) return load_pt2(file);
    throw Error("it has weights but no graph, so it cannot be the `model`",
                "give it as `checkpoint`, and capture the architecture once with `kiln capture`, torch.export, "
                "torch.jit.trace or torch.jit.script");
  });
  return {architecture, architecture->weights()};
}

}  // namespace kiln
