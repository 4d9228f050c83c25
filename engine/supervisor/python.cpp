#include "supervisor/python.hpp"

#include <cstdlib>
#include <filesystem>
#include <format>
#include <optional>

#include <kiln/support/error.hpp>

#include "cli/installation.hpp"
#include "supervisor/child.hpp"

namespace kiln {
namespace {

/// The Python beside a `kiln` that pip installed, if its environment has PyTorch. It need not be on PATH.
std::optional<std::string> python_of_installation() {
  const auto prefix = private_folder().parent_path().parent_path();
  std::error_code ignored;
  for (const std::filesystem::path& folder : std::filesystem::directory_iterator(prefix / "lib", ignored)) {
    if (std::filesystem::exists(folder / "site-packages/torch", ignored) && exists(prefix / "bin/python3", ignored))
      return prefix / "bin/python3";
  }
  return std::nullopt;
}

}  // namespace

void become_python(const Names& arguments) {
  Names search_path{private_folder() / "python"};
  if (const char* inherited = std::getenv("PYTHONPATH")) search_path.emplace_back(inherited);
  ::setenv("PYTHONPATH", join(search_path, ":").c_str(), 1);

  const char* chosen = std::getenv("KILN_PYTHON");
  Names command{chosen ? chosen : python_of_installation().value_or("python3"), "-m", "torchkiln"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const auto failure = become(command);
  throw Error(std::format("`kiln {}` needs Python, and cannot start `{}`: {}", arguments.front(), command.front(),
                          failure.message()),
              "activate the training environment, or name its interpreter in KILN_PYTHON", Status::Invalid);
}

}  // namespace kiln
