#include <c10/util/Exception.h>

#include <kiln/support/error.hpp>
#include <kiln/support/text.hpp>

#include "support/pattern.hpp"

namespace kiln {
namespace {

/// The interpreter's message has two Python-style tracebacks, and the cause after the last.
std::string condense_traceback(const std::string& text) {
  std::string place;
  std::string cause;
  bool has_traced_place = false;
  for (const auto& line : split(text, '\n')) {
    if (line.starts_with("Exception raised from")) break;
    if (!cause.empty()) {
      if (!line.empty()) cause += " " + line;
    } else if (const auto start = match_line(R"([\w.]*(?:Error|Exception): (?:AssertionError: )?(.*))", line)) {
      cause = start->front();
    } else if (const auto frame = match_line(python_frame, line); frame && !is_library_code(frame->front())) {
      if (!has_traced_place) place = join(*frame, ":");
    } else if (const auto traced = match_line(traced_frame, line); traced && !is_library_code(traced->front())) {
      if (!std::exchange(has_traced_place, true)) place = join(*traced, ":");  // These come innermost first.
    }
  }
  if (cause.empty()) return text;
  return place.empty() ? cause : cause + " (at " + place + ")";
}

}  // namespace

std::string explain(const std::exception& error) {
  if (dynamic_cast<const Error*>(&error)) return error.what();
  if (dynamic_cast<const std::bad_alloc*>(&error)) return "there is not enough memory";
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  std::string text = from_torch ? from_torch->what_without_backtrace() : error.what();
  if (text.find("Traceback of TorchScript") != std::string::npos) return condense_traceback(text);
  text.erase(std::min(text.size(), text.find("\nException raised from")));
  // LibTorch checks what it reads with assertions, which would send the user to its bug tracker.
  constexpr std::string_view plea = "please report a bug to PyTorch. ";
  if (const auto start = text.find(plea); start != std::string::npos && text.size() > start + plea.size())
    text.erase(0, start + plea.size());
  text.erase(text.find_last_not_of(" \n") + 1);
  return text.erase(0, text.find_first_not_of('\n'));
}

}  // namespace kiln
