#include "document/document.hpp"

#include <algorithm>
#include <array>
#include <format>
#include <limits>
#include <ranges>

#include <kiln/limits.hpp>
#include <kiln/support/places.hpp>

#include "document/toml.hpp"

namespace kiln {
namespace {

Span span_of(const toml::source_region& region) {
  const bool is_one_line = region.begin.line == region.end.line && region.end.column >= region.begin.column;
  return {region.begin.line, region.begin.column,
          is_one_line ? region.end.column - region.begin.column : std::numeric_limits<std::size_t>::max()};
}

Setting convert(const toml::node& node, Diagnostics& diagnostics, std::size_t depth) {
  Setting setting{.span = span_of(node.source())};
  if (depth > limits::pipeline_nesting) {
    diagnostics.add(setting.span, std::format("this is nested more than {} deep", limits::pipeline_nesting));
    setting.kind = Setting::Kind::Faulty;
  } else if (const auto* table = node.as_table()) {
    setting.kind = Setting::Kind::Table;
    for (const auto& [key, value] : *table) {
      Setting& member = setting.members.emplace_back(convert(value, diagnostics, depth + 1));
      member.key = key.str();
      member.key_span = span_of(key.source());
    }
    std::ranges::sort(setting.members, {}, &Setting::key_span);
  } else if (const auto* array = node.as_array()) {
    setting.kind = Setting::Kind::List;
    for (const auto& item : *array) setting.members.push_back(convert(item, diagnostics, depth + 1));
  } else {
    node.visit([&]<class Value>(const Value& value) {
      if constexpr (toml::is_date<Value> || toml::is_time<Value> || toml::is_date_time<Value>) {
        setting.scalar.value = (std::ostringstream() << value.get()).str();
      } else if constexpr (toml::is_value<Value>) {
        setting.scalar.value = value.get();
      }
    });
  }
  return setting;
}

std::string hint_for(std::string_view syntax_error) {
  const auto mentions = [&](std::string_view words) { return syntax_error.find(words) != std::string_view::npos; };
  if (mentions("utf-8")) return "save the file as UTF-8";
  if (mentions("escape sequence") || mentions("unicode scalar"))
    return "write paths with /, or put text with \\ in 'single quotes'";
  if (mentions("redefine existing table")) return "a table that repeats takes double brackets, as in [[stage]]";
  if (mentions("parsing value") || mentions("parsing boolean") || mentions("parsing floating"))
    return "text goes in straight quotes, and flags are true or false";
  return {};
}

/// toml++ bounds how deep values nest, but recurses once for each part of a dotted key.
std::optional<std::size_t> line_of_endless_key(std::string_view text) {
  constexpr std::size_t most_dots = 1000;
  std::size_t line = 1;
  std::size_t dots = 0;
  for (const char letter : text) {
    if (letter == '\n') ++line;
    if (letter == '\n' || letter == ',' || letter == '=') dots = 0;
    if (letter == '.' && ++dots > most_dots) return line;
  }
  return std::nullopt;
}

}  // namespace

const Setting* Setting::find(std::string_view name) const {
  const auto found = std::ranges::find(members, name, &Setting::key);
  return found == members.end() ? nullptr : &*found;
}

Literal Setting::literal() const {
  Literal::List list;
  Literal::Table table;
  for (const auto& member : members) {
    if (kind == Kind::List) {
      list.push_back(member.literal());
    } else {
      table.push_back({member.key, member.literal()});
    }
  }
  return kind == Kind::List ? Literal{list} : kind == Kind::Table ? Literal{table} : scalar;
}

std::filesystem::path Setting::path_from(const std::filesystem::path& pipeline_folder) const {
  if (places::is_remote(to_text(scalar))) return places::located(to_text(scalar));
  const auto path = (is_from_command_line ? std::filesystem::current_path() : pipeline_folder) / to_text(scalar);
  // After a link, `..` is not the folder that the text suggests.
  std::error_code error;
  const auto real = std::ranges::count(path, "..") > 0 ? std::filesystem::weakly_canonical(path, error) : path;
  return (error ? path : real).lexically_normal();
}

bool Setting::has_fault() const { return kind == Kind::Faulty || std::ranges::any_of(members, &Setting::has_fault); }

std::size_t Setting::bytes() const {
  auto total = sizeof(Setting) + key.size() + (as<std::string>() ? as<std::string>()->size() : 0);
  for (const auto& member : members) total += member.bytes();
  return total;
}

std::size_t Setting::depth() const {
  return members.empty() ? 0 : 1 + std::ranges::max(members | std::views::transform(&Setting::depth));
}

std::string Setting::type_name() const {
  if (kind != Kind::Scalar) return kind == Kind::List ? "a list" : "a table";
  return std::array{"a boolean", "an integer", "a float", "a string"}.at(scalar.value.index());
}

Setting parse_document(std::string_view text, Diagnostics& diagnostics) {
  if (const auto line = line_of_endless_key(text)) {
    diagnostics.add({*line, 1, 1}, std::format("this is nested more than {} deep", limits::pipeline_nesting));
    diagnostics.throw_if_any();
  }
  try {
    return convert(toml::parse(text), diagnostics, 0);
  } catch (const toml::parse_error& error) {
    diagnostics.add(span_of(error.source()), "invalid TOML: " + std::string(error.description()),
                    hint_for(error.description()));
    diagnostics.throw_if_any();
    throw;
  }
}

std::optional<Setting> parse_value(const std::string& text) {
  try {
    Diagnostics unused;
    return *parse_document("value = " + text, unused).find("value");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace kiln
