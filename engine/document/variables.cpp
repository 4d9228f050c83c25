#include "document/variables.hpp"

#include <algorithm>
#include <cstdlib>
#include <format>

#include <kiln/limits.hpp>
#include <kiln/support/places.hpp>

namespace kiln {
namespace {

using Kind = Setting::Kind;

/// A value as it stands at another place, where any mistake in it is to be shown.
Setting placed_at(Setting value, const Setting& place, bool is_member = false) {
  if (!is_member) value.key = place.key;
  value.key_span = is_member ? place.span : place.key_span;
  value.span = place.span;
  for (auto& member : value.members) {
    member.is_from_command_line = member.is_from_command_line || value.is_from_command_line;
    member = placed_at(std::move(member), place, true);
  }
  return value;
}

bool is_pick(const Setting& variable) { return variable.kind == Kind::Table && variable.find("glob"); }

}  // namespace

Variables::Variables(const Setting& document, const Names& assignments, std::filesystem::path folder,
                     Diagnostics& diagnostics)
    : folder_(std::move(folder)), diagnostics_(diagnostics) {
  if (const Setting* table = document.find("vars"); table && table->kind == Kind::Table) {
    for (const auto& member : table->members) variables_[member.key] = {member};
  }
  for (const auto& assignment : assignments) assign(assignment);
}

void Variables::substitute(Setting& setting) {
  for (auto& member : setting.members) substitute(member);
  const auto* text = setting.as<std::string>();
  if (!text) return;
  const bool is_one_reference = text->starts_with("${") && text->find('}') == text->size() - 1;
  setting = placed_at(
      is_one_reference ? lookup(text->substr(2, text->size() - 3), setting.span) : interpolate(*text, setting.span),
      setting);
}

void Variables::substitute_document(Setting& document) {
  for (const auto& [name, variable] : variables_) lookup(name, variable.value.span);
  for (auto& member : document.members) {
    if (member.key != "vars" && member.key != "matrix") substitute(member);
  }
}

std::vector<Setting> Variables::matches(const Setting& table, const std::string& rule) {
  const Setting& pattern = *table.find("glob");
  if (pattern.has_fault()) return {};
  const auto folder = pattern.is_from_command_line ? std::filesystem::current_path() : folder_;
  const auto* glob = pattern.as<std::string>();
  Pick pick{folder, glob ? *glob : "", rule == "newest"};
  std::vector<Setting> paths;
  for (const auto& path : pick.matches()) {
    pick.chosen = path;
    paths.push_back(placed_at({.scalar = {path}, .is_from_command_line = pattern.is_from_command_line}, table));
  }
  if (paths.empty()) {
    fault(pattern.span, "no file matches " + to_string(pattern.literal()),
          places::is_remote(pick.pattern) ? "check the pattern"
                                          : "a relative pattern starts at " + places::full_name(folder));
  } else if (!rule.empty()) {
    picks_.push_back(pick);
  }
  return paths;
}

void Variables::assign(const std::string& assignment) {
  const auto equals = assignment.find('=');
  const auto name = assignment.substr(0, equals);
  if (equals == std::string::npos) {
    diagnostics_.add({}, std::format("`--set {}` has no value", assignment), "write `--set name=value`");
  } else if (!variables_.contains(name)) {
    diagnostics_.add({}, std::format("`--set` names `{}`, which [vars] does not declare", name),
                     suggest(name, names()));
  } else {
    variables_[name] = {typed_like(variables_[name].value, assignment.substr(equals + 1)), State::Resolved};
  }
}

Names Variables::names() const {
  Names all;
  for (const auto& [name, variable] : variables_) all.push_back(name);
  return all;
}

Setting Variables::fault(Span span, std::string message, std::string hint) {
  diagnostics_.add(span, std::move(message), std::move(hint));
  return {.kind = Kind::Faulty};
}

Setting Variables::typed_like(const Setting& declared, const std::string& text) {
  if (is_pick(declared)) {
    const auto list = declared.find("count") && text.starts_with('[') ? parse_value(text) : std::nullopt;
    auto paths = list.value_or(Setting{.scalar = {text}});
    paths.is_from_command_line = true;
    return placed_at(paths, declared);
  }
  auto value = declared.as<std::string>() ? Setting{.scalar = {text}} : parse_value(text);
  if (value && value->as<std::int64_t>() && declared.as<double>())
    value->scalar = {static_cast<double>(*value->as<std::int64_t>())};
  if (!value || value->type_name() != declared.type_name()) {
    return fault(
        {},
        std::format("`--set {}={}` is not {}, as its default in [vars] is", declared.key, text, declared.type_name()),
        "write it as TOML does, like " + to_string(declared.literal()));
  }
  value->is_from_command_line = true;
  return placed_at(*value, declared);
}

Setting Variables::lookup(const std::string& name, Span span) {
  const auto too_deep = [&] {
    return fault(span, std::format("variables are nested more than {} deep here", limits::pipeline_nesting), "");
  };
  if (open_lookups_ > limits::pipeline_nesting) return too_deep();
  ++open_lookups_;
  auto value = resolve(name, span);
  --open_lookups_;
  substituted_bytes_ += value.bytes();
  if (substituted_bytes_ > limits::substituted_bytes) {
    fault(span, "the variables expand to more than " + format_bytes(limits::substituted_bytes), "");
    diagnostics_.throw_if_any();
  }
  return value.depth() > limits::pipeline_nesting ? too_deep() : value;
}

Setting Variables::resolve(const std::string& name, Span span) {
  if (name.starts_with("env.")) {
    const char* value = std::getenv(name.substr(4).c_str());
    if (value) return {.scalar = {std::string(value)}, .concealed = "${" + name + "}"};
    return fault(span, std::format("the environment variable `{}` is not set", name.substr(4)),
                 "set it, or use [vars] and `--set`");
  }
  if (name.starts_with("matrix.") && !variables_.contains(name)) return matrix_value(name.substr(7), span);
  const auto found = variables_.find(name);
  if (found == variables_.end()) {
    return fault(span, std::format("there is no variable `{}`", name),
                 variables_.empty() ? "declare it in [vars], or write $$ for a plain $" : suggest(name, names()));
  }
  auto& [value, state] = found->second;
  if (state == State::Resolving)
    return fault(span, std::format("the variable `{}` is defined in terms of itself", name), "");
  if (std::exchange(state, State::Resolving) == State::Raw) {
    substitute(value);
    if (is_pick(value)) value = picked(value);
  }
  state = State::Resolved;
  return value;
}

Setting Variables::matrix_value(const std::string& name, Span span) {
  const auto axis = std::ranges::find_if(matrix_, [&](const Setting& each) { return is_within(name, each.key); });
  if (axis == matrix_.end()) {
    Names known;
    for (const auto& each : matrix_) known.push_back(each.key);
    return fault(span, std::format("[matrix] has no `{}`", name),
                 known.empty() ? "declare it there" : suggest(name, known));
  }
  const auto part = relative_name(name, axis->key);
  if (part.empty() || axis->has_fault()) return *axis;
  if (const Setting* member = axis->find(part)) return *member;
  if (axis->as<std::string>()) {
    const auto path = (axis->path_from(folder_) / "").parent_path();
    if (part == "name") return {.scalar = {path.filename().string()}};
    if (part == "stem") return {.scalar = {path.stem().string()}};
    if (part == "parent") return {.scalar = {path.parent_path().filename().string()}};
  }
  return fault(span, std::format("`matrix.{}` has no `{}`", axis->key, part), "a path has .name, .stem and .parent");
}

Setting Variables::picked(const Setting& table) {
  const Setting* pick = table.find("pick");
  const auto rule = pick ? to_text(pick->literal()) : "";
  if (table.has_fault()) return {.kind = Kind::Faulty};
  const Setting* count = table.find("count");
  if (table.members.size() != (count ? 3 : 2) || (rule != "last" && rule != "newest")) {
    return fault(pick ? pick->span : table.span,
                 "a `glob` in [vars] takes a `pick`, perhaps a `count`, and nothing else",
                 R"(write pick = "last", in natural order, or pick = "newest", by time)");
  }
  auto paths = matches(table, rule);
  if (paths.empty()) return {.kind = Kind::Faulty};
  if (rule == "newest") newest_.push_back(paths.back().path_from(folder_));
  return count ? last_of(std::move(paths), *count) : paths.back();
}

Setting Variables::last_of(std::vector<Setting> paths, const Setting& count) {
  const auto* number = count.as<std::int64_t>();
  if (!number || *number < 1) return fault(count.span, "`count` must be an integer of at least 1", "write count = 3");
  if (*number > std::ssize(paths)) {
    return fault(count.span, std::format("`count` is {}, but the pattern matches only {}", *number, paths.size()),
                 "lower it, or wait for more checkpoints");
  }
  paths.erase(paths.begin(), paths.end() - *number);
  return {.kind = Kind::List, .members = std::move(paths)};
}

Setting Variables::interpolate(std::string_view rest, Span span) {
  Setting result;
  std::string text;
  std::string concealed;
  while (!rest.empty()) {
    if (!rest.starts_with("${")) {
      text += rest.front();
      concealed += rest.front();
      rest.remove_prefix(rest.starts_with("$$") ? 2 : 1);
      continue;
    }
    const auto end = rest.find('}');
    if (end == std::string_view::npos)
      return fault(span, "this `${` is never closed", "close it with }, or write $$ for a plain $");
    const auto value = lookup(std::string(rest.substr(2, end - 2)), span);
    if (value.kind == Kind::List || value.kind == Kind::Table) {
      return fault(
          span, std::format("`{}` is {}, so it cannot be part of a string", rest.substr(0, end + 1), value.type_name()),
          "");
    }
    if (value.kind == Kind::Faulty) result.kind = Kind::Faulty;
    if (text.empty()) result.is_from_command_line = value.is_from_command_line;
    text += to_text(value.scalar);
    concealed += value.concealed.empty() ? to_text(value.scalar) : value.concealed;
    if (std::max(text.size(), concealed.size()) > limits::string_bytes)
      return fault(span, "this string grows past " + format_bytes(limits::string_bytes), "");
    rest.remove_prefix(end + 1);
  }
  result.scalar = {text};
  if (concealed != text) result.concealed = concealed;
  return result;
}

}  // namespace kiln
