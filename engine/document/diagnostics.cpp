#include "document/diagnostics.hpp"

#include <algorithm>
#include <format>

#include <kiln/limits.hpp>

namespace kiln {
namespace {

/// A blank for each character of a line. Tabs stay, so that a caret lines up at any tab width.
std::string blanks_under(std::string_view line) {
  std::string blanks;
  for (const unsigned char byte : line) {
    const bool continues_character = (byte & 0xC0U) == 0x80;
    if (!continues_character) blanks += byte == '\t' ? '\t' : ' ';
  }
  return blanks;
}

Names lines_of(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  auto lines = split(text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0), '\n');
  for (auto& line : lines) std::erase_if(line, [](char byte) { return byte == '\r' || byte == '\0'; });
  return lines;
}

}  // namespace

Diagnostics::Diagnostics(std::string file_name, std::string_view text)
    : file_name_(std::move(file_name)), text_(Bytes::owning(std::string(text))) {}

void to_json(Json& json, const Diagnostics& diagnostics) {
  json = Json::array({diagnostics.file_name_, diagnostics.text_.view, diagnostics.mistakes_});
}

void from_json(const Json& json, Diagnostics& diagnostics) {
  diagnostics = {json.at(0), json.at(1).get<std::string>()};
  json.at(2).get_to(diagnostics.mistakes_);
}

void Diagnostics::add(Span span, std::string message, std::string hint) {
  Mistake mistake{span, std::move(message), std::move(hint)};
  if (std::ranges::count(mistakes_, mistake) == 0) mistakes_.push_back(std::move(mistake));
  if (mistakes_.size() >= limits::mistakes) throw_if_any();
}

void Diagnostics::throw_if_any() {
  if (mistakes_.empty()) return;
  std::ranges::stable_sort(mistakes_, {}, &Mistake::span);
  const auto lines = lines_of(text_.view);
  Names rendered;
  for (const auto& mistake : mistakes_) rendered.push_back(render(mistake, lines));
  if (rendered.size() > 1)
    rendered.push_back(std::format("{} has {} mistakes; nothing was run", file_name_, rendered.size()));
  throw Error(join(rendered, "\n\nerror: "), {}, Status::Invalid);
}

std::string Diagnostics::render(const Mistake& mistake, const Names& lines) const {
  const auto& [span, message, hint] = mistake;
  if (span.line == 0) return Error(message, hint).what();
  constexpr std::size_t longest_line = 400;
  const auto line = span.line <= lines.size() ? lines[span.line - 1].substr(0, longest_line) : "";
  const auto blanks = blanks_under(line);
  const auto indent = blanks.substr(0, span.column - 1);
  const std::string carets(std::max<std::size_t>(1, std::min(span.length, blanks.size() - indent.size())), '^');
  const std::string gutter(std::to_string(span.line).size(), ' ');
  return std::format("{0}\n{1}--> {2}:{3}:{4}\n{1} |\n{3} | {5}\n{1} | {6}{7}{8}", message, gutter, file_name_,
                     span.line, span.column, line, indent, carets, hint.empty() ? "" : " " + hint);
}

}  // namespace kiln
