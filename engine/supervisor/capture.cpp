#include "supervisor/capture.hpp"

#include <cstdlib>
#include <cstring>
#include <format>
#include <vector>

#include <unistd.h>

#include <kiln/support/error.hpp>
#include <kiln/support/text.hpp>

#include "cli/installation.hpp"

namespace kiln {

void become_capture(std::span<char* const> arguments) {
  Names search_path{private_folder() / "python"};
  if (const char* inherited = std::getenv("PYTHONPATH")) search_path.emplace_back(inherited);
  ::setenv("PYTHONPATH", join(search_path, ":").c_str(), 1);

  const char* chosen = std::getenv("KILN_PYTHON");
  Names start{chosen ? chosen : "python3", "-m", "torchkiln"};
  std::vector<char*> command;
  for (auto& word : start) command.push_back(word.data());
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.push_back(nullptr);
  ::execvp(command.front(), command.data());
  throw Error(
      std::format("`kiln capture` needs Python, and cannot start `{}`: {}", start.front(), std::strerror(errno)),
      "activate the training environment, or name its interpreter in KILN_PYTHON", Status::Invalid);
}

}  // namespace kiln
