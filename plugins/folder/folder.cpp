// The "folder" format of `save`: a file of any other format, with what a server needs beside it.
#include <format>

#include <kiln/kiln.hpp>

#include "side_files.hpp"

namespace kiln::folder {
namespace {

namespace fs = std::filesystem;

class FolderFormat final : public Format {
 public:
  void declare(Declaration& format) override {
    format.summary("The model's file with its config and tokenizer, as Hugging Face's libraries load it.")
        .writes_folder();
    format.option("file", file_, "The name of the model's file, whose extension chooses its format.");
    format
        .option("side_files", side_files_,
                "A folder with the files to publish where the checkpoint has none of its own.")
        .reads();
  }

  void check(Review& review) override {
    const auto name = registry::name_for_alias("format", fs::path(file_).extension());
    if (!name || file_.find('/') != std::string::npos) {
      review.error("file", std::format("`{}` is no name of a file in a known format", file_),
                   R"(write "model.onnx" or "model.pt")");
      return;
    }
    inner_ = choose<Format>(*name);
    for (const auto& what : inner_.declaration->needed()) review.needs(what);
    for (const auto& [what, cause, way_out] : inner_.declaration->refused()) {
      if (review.has(what)) review.error("file", cause, way_out);
    }
    inner_->check(review);
  }

  bool runs() const override { return inner_->runs(); }
  Model encoded(Model model) const override { return inner_->encoded(std::move(model)); }

  void write(Context& context, const SaveOptions& options, const fs::path& path) const override {
    const auto* own = context.find(source_folders);
    write_side_files(context, own ? *own : std::vector<fs::path>(), side_files_, path);
    inner_->write(context, options, path / file_);
  }

  std::unique_ptr<Artifact> reopen(Context& context, const SaveOptions& options, const fs::path& path) const override {
    return inner_->reopen(context, options, path / file_);
  }

  std::optional<Contents> inspect(const fs::path& path) const override {
    if (!fs::is_directory(path)) return std::nullopt;
    for (const fs::path& file : fs::directory_iterator(path)) {
      if (file.stem() == "model" && registry::name_for_alias("format", file.extension())) return contents_of(file);
    }
    return std::nullopt;
  }

 private:
  std::string file_ = "model.onnx";
  std::optional<fs::path> side_files_;
  Chosen<Format> inner_;
};

}  // namespace

KILN_FORMAT(FolderFormat, "folder", "")

}  // namespace kiln::folder
