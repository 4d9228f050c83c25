#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <kiln/support/text.hpp>

namespace kiln {

/// The groups of a regular expression that matches a whole line. It keeps <regex>, slow to compile, in one file.
std::optional<Names> match_line(const std::string& pattern, const std::string& line);

/// A line of a Python traceback, and of the stack that the tracer records. The groups are the file and line.
inline constexpr const char* python_frame = R"re(\s*File "(.*)", line (\d+).*)re";
inline constexpr const char* traced_frame = R"((.*)\((\d+)\): \S+)";

/// Whether a file is part of PyTorch, or of the code that it generates, and so not where a user should look.
inline bool is_library_code(std::string_view file) {
  return file.find("/torch/") != std::string_view::npos || file.find("/torchkiln/_") != std::string_view::npos ||
         file.starts_with("code/__torch__") || file.starts_with('<');
}

/// A source file's name without the folders of the machine that it was on. PyTorch's own files stay recognisable.
std::string without_folders(std::string_view file);

/// The same for each frame of a Python traceback, or of the stack that the tracer records.
std::string with_bare_frames(std::string_view stack);

}  // namespace kiln
