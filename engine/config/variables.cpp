#include "config/variables.hpp"

#include <cstdlib>
#include <format>
#include <map>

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

class Variables {
 public:
  Variables(const Setting* table, Diagnostics& diagnostics) : diagnostics_(diagnostics) {
    if (!table || table->kind != Kind::Table) return;
    for (const auto& member : table->members) variables_[member.key] = {member};
  }

  void assign(const std::string& assignment) {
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

  void resolve_all() {
    for (const auto& [name, variable] : variables_) lookup(name, variable.value.span);
  }

  void substitute(Setting& setting) {
    for (auto& member : setting.members) substitute(member);
    const auto* text = setting.as<std::string>();
    if (!text) return;
    const bool is_one_reference = text->starts_with("${") && text->find('}') == text->size() - 1;
    setting = placed_at(
        is_one_reference ? lookup(text->substr(2, text->size() - 3), setting.span) : interpolate(*text, setting.span),
        setting);
  }

 private:
  enum class State : std::uint8_t { Raw, Resolving, Resolved };
  struct Variable {
    Setting value;
    State state = State::Raw;
  };

  Names names() const {
    Names all;
    for (const auto& [name, variable] : variables_) all.push_back(name);
    return all;
  }

  Setting fault(Span span, std::string message, std::string hint) {
    diagnostics_.add(span, std::move(message), std::move(hint));
    return {.kind = Kind::Faulty};
  }

  Setting typed_like(const Setting& declared, const std::string& text) {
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

  Setting lookup(const std::string& name, Span span) {
    if (name.starts_with("env.")) {
      const char* value = std::getenv(name.substr(4).c_str());
      if (value) return {.scalar = {std::string(value)}};
      return fault(span, std::format("the environment variable `{}` is not set", name.substr(4)),
                   "set it, or use [vars] and `--set`");
    }
    const auto found = variables_.find(name);
    if (found == variables_.end()) {
      return fault(span, std::format("there is no variable `{}`", name),
                   variables_.empty() ? "declare it in [vars], or write $$ for a plain $" : suggest(name, names()));
    }
    auto& [value, state] = found->second;
    if (state == State::Resolving)
      return fault(span, std::format("the variable `{}` is defined in terms of itself", name), "");
    if (std::exchange(state, State::Resolving) == State::Raw) substitute(value);
    state = State::Resolved;
    return value;
  }

  Setting interpolate(std::string_view rest, Span span) {
    constexpr std::size_t longest_text = 1U << 20U;
    Setting result;
    std::string text;
    while (!rest.empty()) {
      if (!rest.starts_with("${")) {
        text += rest.front();
        rest.remove_prefix(rest.starts_with("$$") ? 2 : 1);
        continue;
      }
      const auto end = rest.find('}');
      if (end == std::string_view::npos)
        return fault(span, "this `${` is never closed", "close it with }, or write $$ for a plain $");
      const auto value = lookup(std::string(rest.substr(2, end - 2)), span);
      if (value.kind == Kind::List || value.kind == Kind::Table) {
        return fault(
            span,
            std::format("`{}` is {}, so it cannot be part of a string", rest.substr(0, end + 1), value.type_name()),
            "");
      }
      if (value.kind == Kind::Faulty) result.kind = Kind::Faulty;
      if (text.empty()) result.is_from_command_line = value.is_from_command_line;
      text += to_text(value.scalar);
      if (text.size() > longest_text) return fault(span, "this string grows past 1 MiB", "");
      rest.remove_prefix(end + 1);
    }
    result.scalar = {text};
    return result;
  }

  Diagnostics& diagnostics_;
  std::map<std::string, Variable> variables_;
};

}  // namespace

void substitute_variables(Setting& document, const Names& assignments, Diagnostics& diagnostics) {
  Variables variables(document.find("vars"), diagnostics);
  for (const auto& assignment : assignments) variables.assign(assignment);
  variables.resolve_all();
  for (auto& member : document.members) {
    if (member.key != "vars") variables.substitute(member);
  }
}

}  // namespace kiln
