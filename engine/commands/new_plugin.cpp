#include "commands/new_plugin.hpp"

#include <algorithm>
#include <format>
#include <regex>

#include <kiln/staging.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/registry.hpp>

#include "commands/tiny_model.hpp"

namespace kiln::commands {
namespace {

/// "clip-weights" becomes "ClipWeightsStage". The suffix keeps it apart from the SDK's and the system's names.
std::string class_name(const std::string& name) {
  std::string joined;
  for (const auto& word : split(std::regex_replace(name, std::regex("_"), "-"), '-')) {
    if (!word.empty()) joined += static_cast<char>(std::toupper(word.front())) + word.substr(1);
  }
  return joined + "Stage";
}

}  // namespace

std::string new_plugin(const std::filesystem::path& folder, const std::filesystem::path& private_folder) {
  namespace fs = std::filesystem;
  const std::string name = (folder.has_filename() ? folder : folder.parent_path()).filename();
  if (!std::regex_match(name, std::regex("[A-Za-z][A-Za-z0-9_-]{0,63}")))
    throw Error(std::format("`{}` cannot name a stage", name),
                "start with a letter, and go on with letters, digits, - and _");
  if (std::ranges::count(registry::names("stage"), name) > 0)
    throw Error(std::format("there is already a stage `{}`", name), "choose another name");
  if (fs::exists(folder) && (!fs::is_directory(folder) || !fs::is_empty(folder)))
    throw Error(display(folder) + " exists already", "choose another name, or move it away");

  fs::create_directories(folder);
  for (const auto& file : fs::directory_iterator(private_folder / "template")) {
    const auto text = std::regex_replace(std::string(map_file(file).view), std::regex("NewStage"), class_name(name));
    write_file(folder / file.path().filename(), std::regex_replace(text, std::regex("new-stage"), name));
  }
  write_tiny_model(folder / "tiny.pt");
  return std::format(
      "Wrote {0}. To build, test and run it:\n  cd {0}\n  cmake -S . -B build -DCMAKE_PREFIX_PATH={1}\n"
      "  cmake --build build && ctest --test-dir build\n  kiln run pipeline.toml --plugin-path build\n",
      display(folder), private_folder.parent_path().parent_path().string());
}

}  // namespace kiln::commands
