// The `kiln` program. It links no LibTorch, so it starts at once and outlives a crash of its workers.
#include <iostream>

#include "observers/merge.hpp"
#include "supervisor/capture.hpp"
#include "supervisor/stopping.hpp"
#include "supervisor/supervisor.hpp"

int main(int count, char** arguments) try {
  if (count > 1 && arguments[1] == std::string_view("capture"))
    kiln::become_capture({arguments + 2, arguments + count});
  kiln::obey_signals_as_first_process();
  const auto parsed = kiln::parse_command_line(count, arguments);
  if (const auto* status = std::get_if<kiln::Status>(&parsed)) return static_cast<int>(*status);
  const auto& line = std::get<kiln::CommandLine>(parsed);
  const auto status = line.command == kiln::CommandLine::Command::Merge ? kiln::merge_reports(line)
                                                                        : kiln::Supervisor(line, arguments).perform();
  kiln::obey_stop_signal();
  return static_cast<int>(status);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return static_cast<int>(kiln::status_of(error));
}
