// The `kiln` program. It links no LibTorch, so it starts at once and outlives a crash of its workers.
#include <iostream>

#include "cli/installation.hpp"
#include "document/plugin_files.hpp"
#include "observers/merge.hpp"
#include "supervisor/export.hpp"
#include "supervisor/python.hpp"
#include "supervisor/stopping.hpp"
#include "supervisor/stores.hpp"
#include "supervisor/supervisor.hpp"

namespace kiln {
namespace {

Status perform(const CommandLine& line, char* const* arguments) {
  for (const auto& path : plugin_search_path(private_folder(), line.plugin_paths)) seek_stores_in(path);
  switch (line.command) {
    case CommandLine::Command::Merge: return merge_reports(line);
    case CommandLine::Command::Export: return export_model(line);
    default: return Supervisor(line, arguments).perform();
  }
}

}  // namespace
}  // namespace kiln

int main(int count, char** arguments) try {
  if (const std::string_view command = count > 1 ? arguments[1] : ""; command == "capture" || command == "data")
    kiln::become_python({arguments + 1, arguments + count});
  kiln::obey_signals_as_first_process();
  const auto parsed = kiln::parse_command_line(count, arguments);
  if (const auto* status = std::get_if<kiln::Status>(&parsed)) return static_cast<int>(*status);
  const auto status = kiln::perform(std::get<kiln::CommandLine>(parsed), arguments);
  kiln::obey_stop_signal();
  return static_cast<int>(status);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return static_cast<int>(kiln::status_of(error));
}
