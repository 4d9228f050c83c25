#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <kiln/error.hpp>
#include <kiln/events.hpp>
#include <kiln/text.hpp>

namespace kiln {

struct CommandLine {
  enum class Command : std::uint8_t { Run, Check, Stages, Schema, Inspect, Init, NewPlugin };

  Command command{};
  std::filesystem::path pipeline;
  Names assignments;
  Names targets;
  std::vector<std::filesystem::path> plugin_paths;
  std::optional<std::filesystem::path> report;
  std::string name;  ///< Of a stage, or of a new plugin.
  bool markdown = false;
  bool json = false;
  std::filesystem::path model;
  std::optional<std::filesystem::path> checkpoint;
  std::string format = "torchscript";
  bool int8 = false;
  int threads = 0;
  Level least_level = Level::Info;
  bool json_log = false;
};

/// A status if there is nothing left to do, as after `--help` or bad usage.
std::variant<CommandLine, Status> parse_command_line(int count, const char* const* arguments);

}  // namespace kiln
