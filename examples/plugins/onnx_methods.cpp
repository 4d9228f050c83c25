// A folder format with several entry points: an ONNX file for each method, such as an encoder's and a decoder's.
#include <kiln/kiln.hpp>

namespace {

namespace fs = std::filesystem;

class OnnxMethods final : public kiln::Format {
 public:
  void declare(kiln::Declaration& format) override {
    format.summary("An ONNX file for each method.").writes_folder();
    format.option("methods", methods_, "The methods to export.").required();
    format.include(*translation_.declaration);  // So `save` takes `opset_version` and the like.
    format.refuses("onnx", "this format translates each method itself", "move the options of `onnx` to this stage");
  }

  void check(kiln::Review& review) override { translation_->check(review); }

  bool runs() const override { return true; }

  std::vector<kiln::EntryPoint> entry_points(const kiln::Context& /*context*/) const override {
    std::vector<kiln::EntryPoint> entries(methods_.size());
    for (std::size_t i = 0; i < entries.size(); ++i) entries[i].method = methods_[i];
    return entries;
  }

  // The methods share no file.
  void write(kiln::Context& /*context*/, const kiln::SaveOptions& /*options*/,
             const fs::path& /*folder*/) const override {}

  void write_entry_point(kiln::Context& context, const kiln::SaveOptions& options,
                         const fs::path& folder) const override {
    translation_->run(context);
    onnx_->write(context, options, file_of(context, folder));
  }

  std::unique_ptr<kiln::Artifact> reopen(kiln::Context& context, const kiln::SaveOptions& options,
                                         const fs::path& folder) const override {
    return onnx_->reopen(context, options, file_of(context, folder));
  }

 private:
  static fs::path file_of(const kiln::Context& context, const fs::path& folder) {
    return folder / (context.entry_point().method + ".onnx");
  }

  kiln::Chosen<kiln::Stage> translation_ = kiln::choose<kiln::Stage>("onnx");
  kiln::Chosen<kiln::Format> onnx_ = kiln::choose<kiln::Format>("onnx");
  kiln::Names methods_;
};

}  // namespace

KILN_FORMAT(OnnxMethods, "onnx-methods", "")
