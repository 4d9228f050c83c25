#include "supervisor/export.hpp"

#include <cstdio>
#include <format>
#include <iostream>

#include <kiln/staging.hpp>
#include <kiln/support/folders.hpp>
#include <kiln/support/json.hpp>
#include <kiln/support/mapped_file.hpp>

#include "state/record.hpp"
#include "supervisor/child.hpp"
#include "supervisor/python.hpp"
#include "supervisor/stopping.hpp"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr auto pipeline_name = "kiln.toml";
/// Holds the hash of the pipeline as it was written.
constexpr auto seal_name = ".kiln.toml.hash";

fs::path output_folder(const fs::path& given) {
  if (places::is_remote(given)) {
    throw Error(
        "`kiln export` keeps its capture beside `-o`, so that must be on a disk",
        "export to a folder once; then give `save` the address and `versioned = true` in the pipeline that it leaves",
        Status::Invalid);
  }
  const auto folder = (fs::weakly_canonical(fs::absolute(given)) / "").parent_path();
  if (folder == fs::current_path() || is_inside(fs::current_path(), folder))
    throw Error("`-o` names the working directory, or a folder around it", "name a folder for the export alone",
                Status::Invalid);
  return folder;
}

void require_unedited(const fs::path& kept) {
  const auto pipeline = kept / pipeline_name;
  if (!fs::exists(pipeline) || !fs::exists(kept / seal_name) ||
      map_file(kept / seal_name).view == content_hash(pipeline))
    return;
  throw Error(display(pipeline) + " has been edited, and a new export would replace it",
              std::format("export with it, as `kiln run {} --set checkpoint=FOLDER`; or move it elsewhere",
                          shell_word(display(pipeline))),
              Status::Invalid);
}

/// The record of the run names the staging folder, but its proofs serve the next checkpoint.
void keep_proofs(const fs::path& state, const fs::path& kept_state) {
  if (!fs::exists(state / proofs_folder)) return;
  fs::create_directory(kept_state);
  fs::rename(state / proofs_folder, kept_state / proofs_folder);
}

class Export {
 public:
  explicit Export(const CommandLine& line) : line_(line), output_(output_folder(line.recipe.folder.value())) {
    require_replaceable_folder(output_);
    require_replaceable_folder(kept_);
    require_unedited(kept_);
  }

  Status perform() const {
    Staging staging(kept_);
    const auto folder = staging.main_file();
    fs::create_directory(folder);
    if (const auto status = run_child([&] { become_capture(folder); }); status != Status::Ok) return status;
    if (const auto status = run_child([&] { become_init(folder); }); status != Status::Ok) return status;
    write_file(folder / seal_name, content_hash(folder / pipeline_name));
    write_manifest(folder);

    const auto status = run_child([&] { become_run(folder, staging.folder() / "state"); });
    // A first export that a gate has stopped leaves its pipeline, to be adjusted without another capture.
    const bool is_first = !fs::exists(kept_) && !has_manifest(output_);
    if (status != Status::Ok && (status != Status::Unverified || !is_first)) return status;
    require_unedited(kept_);
    keep_proofs(staging.folder() / "state", folder / ".kiln");
    staging.publish();
    const auto pipeline = shell_word(display(kept_ / pipeline_name));
    if (status != Status::Ok) {
      std::cerr << printable(
          std::format("The capture is kept. To try again, edit {0}, and use `kiln run {0}`.\n", pipeline));
    } else if (line_.least_level != Level::Warning) {
      std::cerr << printable(
          std::format("The next checkpoint needs no Python: kiln run {} --set checkpoint=FOLDER\n", pipeline));
    }
    return status;
  }

 private:
  /// Only an exported program can be saved as one.
  std::string architecture() const { return line_.recipe.format == "pt2" ? "architecture.pt2" : "architecture.pt"; }

  [[noreturn]] void become_capture(const fs::path& folder) const {
    Names arguments{"export", "--output=" + (folder / architecture()).string()};
    arguments.insert(arguments.end(), line_.capture_flags.begin(), line_.capture_flags.end());
    if (line_.recipe.data) arguments.push_back("--data=" + line_.recipe.data->string());
    if (line_.recipe.takes_raw_images) arguments.emplace_back("--raw-images");
    if (line_.least_level == Level::Warning) arguments.emplace_back("--quiet");
    arguments.insert(arguments.end(), {"--", line_.source});
    become_python(arguments);
  }

  /// It runs in the folder and prints to a file there, so that the pipeline's paths are relative.
  void become_init(const fs::path& folder) const {
    const auto& recipe = line_.recipe;
    Names arguments{"init", architecture(), "--format=" + recipe.format, "--folder=../" + output_.filename().string()};
    for (const auto& library : recipe.op_libraries)
      arguments.push_back("--op-library=" + fs::absolute(library).string());
    fs::current_path(folder);
    for (const fs::path& file : fs::directory_iterator(".")) {
      if (file.stem() == "data") arguments.push_back("--data=" + file.filename().string());
      if (file.filename() == "side-files") arguments.emplace_back("--side-files=side-files");
    }
    if (recipe.opset) arguments.push_back(std::format("--opset={}", *recipe.opset));
    if (recipe.max_error) arguments.push_back(std::format("--max-error={}", *recipe.max_error));
    if (recipe.takes_raw_images) arguments.emplace_back("--raw-images");
    if (recipe.fp16) arguments.emplace_back("--fp16");
    if (recipe.int8) arguments.emplace_back("--int8");
    if (recipe.int4) arguments.emplace_back("--int4");
    if (!recipe.data) arguments.emplace_back("--no-data");
    if (!std::freopen(pipeline_name, "w", stdout))
      throw std::system_error(errno, std::generic_category(), pipeline_name);
    become_kiln(arguments);
  }

  [[noreturn]] void become_run(const fs::path& folder, const fs::path& state) const {
    Names arguments{"run", folder / pipeline_name, "--set=out=" + output_.string(), "--state-dir=" + state.string()};
    if (line_.least_level != Level::Info) arguments.emplace_back(line_.least_level == Level::Debug ? "-v" : "-q");
    for (const auto& path : line_.report_paths) arguments.push_back("--report=" + path.string());
    become_kiln(arguments);
  }

  [[noreturn]] static void become_kiln(Names arguments) {
    arguments.insert(arguments.begin(), fs::read_symlink("/proc/self/exe"));
    throw std::system_error(become(arguments), "cannot start kiln");
  }

  const CommandLine& line_;
  fs::path output_;
  fs::path kept_ = output_.string() + ".kiln";
};

}  // namespace

Status export_model(const CommandLine& line) {
  catch_stop_signals();
  return Export(line).perform();
}

}  // namespace kiln
