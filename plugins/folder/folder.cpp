// The "folder" format of `save`: a file of any other format, with what a server needs beside it.
#include <format>

#include <kiln/kiln.hpp>

#include "genai_config.hpp"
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
    format.option("files", files_, "In place of `file`: the name of the file for each method, all of one format.");
    format
        .option("side_files", side_files_,
                "A folder with the files to publish where the checkpoint has none of its own.")
        .reads();
  }

  void check(Review& review) override {
    if (!files_.empty() && review.is_set("file"))
      review.error("files", "`file` and `files` both name the model's file", "remove one of them");
    if (!files_.empty()) file_ = files_.begin()->second;
    const auto name = registry::name_for_alias("format", fs::path(file_).extension());
    for (const auto& [method, file] : files_.empty() ? Metadata{{"", file_}} : files_) {
      if (name && fs::path(file).extension() == fs::path(file_).extension() && file.find('/') == std::string::npos)
        continue;
      review.error(files_.empty() ? "file" : "files", std::format("`{}` is no name of a file in a known format", file),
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

  std::vector<EntryPoint> entry_points(const Context& context) const override {
    std::vector entries{context.entry_point()};
    for (const auto& [method, file] : files_) {
      if (method != entries.front().method) entries.push_back({.method = method});
    }
    return entries;
  }

  void write(Context& context, const SaveOptions& /*options*/, const fs::path& path) const override {
    const auto* own = context.find(source_folders);
    write_side_files(context, own ? *own : std::vector<fs::path>(), side_files_, path);
    if (fs::path(file_).extension() == ".onnx" && context.has_examples())
      write_genai_config(context, file_for(context), path);
  }

  /// One file may serve several.
  void write_entry_point(Context& context, const SaveOptions& options, const fs::path& path) const override {
    if (!fs::exists(path / file_for(context))) inner_->write(context, options, path / file_for(context));
  }

  std::unique_ptr<Artifact> reopen(Context& context, const SaveOptions& options, const fs::path& path) const override {
    return inner_->reopen(context, options, path / file_for(context));
  }

  std::optional<Contents> inspect(const fs::path& path) const override {
    if (!places::is_folder(path)) return std::nullopt;
    for (const auto& file : places::entries(path)) {
      if (file.stem().string().ends_with("model") && registry::name_for_alias("format", file.extension()))
        return contents_of(file);
    }
    return std::nullopt;
  }

 private:
  std::string file_for(const Context& context) const {
    const auto& method = context.entry_point().method;
    if (files_.empty() || files_.contains(method)) return files_.empty() ? file_ : files_.at(method);
    throw Error(std::format("`files` has no file for `{}`, which the pipeline exports", method),
                "add it, or choose one of the others with `method_name` of `load-checkpoint`");
  }

  std::string file_ = "model.onnx";
  Metadata files_;
  std::optional<fs::path> side_files_;
  Chosen<Format> inner_;
};

}  // namespace

KILN_FORMAT(FolderFormat, "folder", "")

}  // namespace kiln::folder
