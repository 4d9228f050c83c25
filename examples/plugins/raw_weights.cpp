// A file format: the weights' bytes one after another, as firmware would read them.
#include <kiln/kiln.hpp>
#include <kiln/staging.hpp>

namespace {

class RawFile final : public kiln::Artifact {
 public:
  RawFile(const kiln::NamedTensors& layout, const kiln::Bytes& file) {
    std::size_t offset = 0;
    for (const auto& [name, like] : layout) {
      const auto stored = at::empty(like.sizes(), like.scalar_type());
      offset += file.slice(offset, stored.nbytes()).view.copy(static_cast<char*>(stored.data_ptr()), stored.nbytes());
      weights_.emplace_back(name, stored);
    }
  }

  std::string runtime() const override { return "a plain read"; }
  c10::IValue run(const std::vector<c10::IValue>& /*arguments*/) const override {
    throw kiln::Error("it has no graph");
  }
  kiln::NamedTensors weights() const override { return weights_; }

 private:
  kiln::NamedTensors weights_;
};

class RawWeights final : public kiln::Format {
  bool runs() const override { return false; }  // So `save` compares the weights that it reads back, bit for bit.

  void write(kiln::Context& context, const kiln::SaveOptions& /*options*/,
             const std::filesystem::path& path) const override {
    kiln::OutputFile file(path);
    for (const auto& [name, tensor] : kiln::state_dict(context.model()))
      file.write(kiln::bytes_of(tensor.contiguous()));
    file.close();
  }

  std::unique_ptr<kiln::Artifact> reopen(kiln::Context& context, const kiln::SaveOptions& /*options*/,
                                         const std::filesystem::path& path) const override {
    return std::make_unique<RawFile>(kiln::state_dict(context.model()), kiln::map_file(path));
  }
};

}  // namespace

KILN_FORMAT(RawWeights, "raw", ".raw")
