#include "config/options.hpp"

#include <algorithm>
#include <cmath>
#include <format>

#include <kiln/data_files.hpp>
#include <kiln/support/folders.hpp>
#include <kiln/support/sources.hpp>

namespace kiln {
namespace {

namespace fs = std::filesystem;
using Kind = Setting::Kind;

std::optional<double> number_in(const Setting& setting) {
  if (const auto* integer = setting.as<std::int64_t>()) return static_cast<double>(*integer);
  const auto* real = setting.as<double>();
  return real && !std::isnan(*real) ? std::optional(*real) : std::nullopt;
}

bool is_text(const Setting& setting) { return setting.as<std::string>() != nullptr; }
bool is_path(const Setting& setting) { return is_text(setting) && !to_text(setting.scalar).empty(); }
bool is_integer(const Setting& setting) { return setting.as<std::int64_t>() != nullptr; }
bool is_number(const Setting& setting) { return number_in(setting).has_value(); }
bool is_table(const Setting& setting) { return setting.kind == Kind::Table; }

bool is_list_of(const Setting& setting, bool (*is_item)(const Setting&)) {
  return setting.kind == Kind::List && std::ranges::all_of(setting.members, is_item);
}

/// The value in the form that an option's `assign` takes, if it has the option's type.
std::optional<Literal> converted(const Setting& setting, OptionType type) {
  const auto as_it_is = [&](bool fits) { return fits ? std::optional(setting.literal()) : std::nullopt; };
  const auto number = number_in(setting);
  switch (type) {
    case OptionType::Boolean: return as_it_is(setting.as<bool>() != nullptr);
    case OptionType::Integer: return as_it_is(is_integer(setting));
    case OptionType::Number: return number ? std::optional(Literal{*number}) : std::nullopt;
    case OptionType::CountOrFraction: return as_it_is(number.has_value());
    case OptionType::Text: return as_it_is(is_text(setting));
    case OptionType::Path: return as_it_is(is_path(setting));
    case OptionType::PathList:
      return as_it_is(is_path(setting) || (is_list_of(setting, is_path) && !setting.members.empty()));
    case OptionType::Table: return as_it_is(is_table(setting));
    case OptionType::IntegerList: return as_it_is(is_list_of(setting, is_integer));
    case OptionType::NumberList: return as_it_is(number || is_list_of(setting, is_number));
    case OptionType::Inputs: return as_it_is(setting.kind == Kind::Table || is_list_of(setting, is_table));
    case OptionType::NameOrIndex: return as_it_is(is_text(setting) || is_integer(setting));
    case OptionType::TextList: break;
  }
  if (is_text(setting)) return Literal{Literal::List{setting.scalar}};
  return as_it_is(is_list_of(setting, is_text));
}

std::string type_hint(const Setting& setting, OptionType type) {
  const auto unquoted = is_text(setting) ? parse_value(to_text(setting.scalar)) : std::nullopt;
  if (unquoted && converted(*unquoted, type)) return "remove the quotes";
  const bool wants_text = type == OptionType::Text || type == OptionType::Path || type == OptionType::TextList ||
                          type == OptionType::PathList;
  if (wants_text && setting.kind == Kind::Scalar && !is_text(setting)) return "put it in quotes";
  return type == OptionType::Boolean ? "write true or false" : "expected " + describe_type(type);
}

std::string missing_file_hint(const fs::path& path, const std::string& written, bool is_from_command_line) {
  if (written.starts_with('~')) return "write ${env.HOME} for ~";
  if (written.find('\\') != std::string::npos) return "write paths with /";
  Names siblings;
  try {
    for (const auto& entry : places::entries(path.parent_path())) siblings.push_back(entry.filename());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a folder that cannot be listed suggests nothing
  }
  if (const auto close = closest(path.filename().string(), siblings)) return std::format("did you mean `{}`?", *close);
  if (fs::path(written).is_absolute() || places::is_remote(written)) return "check the path";
  return is_from_command_line ? "a path from `--set` starts at the working directory"
                              : "a relative path starts at the pipeline file's folder";
}

/// A folder's path that ends in its own name, as "out/" and "out/." do not.
fs::path named_folder(const fs::path& path) {
  const auto normal = path.filename() == "." || path.filename() == ".." ? path.lexically_normal() : path;
  return normal.has_filename() ? normal : normal.parent_path();
}

Literal displayed(const Literal& paths) {
  const auto* list = paths.as<Literal::List>();
  if (!list) return {display(to_text(paths))};
  Literal::List shown;
  std::ranges::transform(*list, std::back_inserter(shown), displayed);
  return {shown};
}

}  // namespace

std::string describe_type(OptionType type) {
  switch (type) {
    case OptionType::Boolean: return "a boolean";
    case OptionType::Integer: return "an integer";
    case OptionType::Number: return "a number";
    case OptionType::CountOrFraction: return "a count or a fraction";
    case OptionType::Text: return "a string";
    case OptionType::Path: return "a path";
    case OptionType::PathList: return "a path or a list of paths";
    case OptionType::TextList: return "a list of strings";
    case OptionType::IntegerList: return "a list of integers";
    case OptionType::NumberList: return "a number, or a list of numbers";
    case OptionType::Inputs: return "a table of values, or a list of tables like [[input]]";
    case OptionType::NameOrIndex: return "a name or an index";
    case OptionType::Table: break;
  }
  return "a table";
}

std::string describe_range(const Option& option) {
  if (!option.minimum) return {};
  return option.maximum ? std::format("from {:.10g} to {:.10g}", *option.minimum, *option.maximum)
                        : std::format("at least {:.10g}", *option.minimum);
}

std::optional<Literal::Table> OptionReader::read(const Setting& table, const Declaration& declaration,
                                                 const std::string& owner, const Names& other_keys) {
  Names known = other_keys;
  for (const auto& option : declaration.options()) known.push_back(option.name);
  Names misspelled;
  for (const auto& member : table.members) {
    if (std::ranges::count(known, member.key) > 0) continue;
    diagnostics_.add(member.key_span, std::format("{} has no option `{}`", owner, member.key),
                     suggest(member.key, known));
    misspelled.push_back(closest(member.key, known).value_or(""));
  }

  Literal::Table values;
  bool is_valid = true;
  for (const auto& option : declaration.options()) {
    const Setting* setting = table.find(option.name);
    if (const auto value = setting ? checked(*setting, option, declaration.is_writing_folder()) : std::nullopt) {
      option.assign(*value);
      values.emplace_back(option.name, option.takes_paths() ? displayed(*value) : *value);
    } else if (setting || std::ranges::count(misspelled, option.name) > 0) {
      is_valid = false;
    } else if (option.is_required) {
      is_valid = false;
      diagnostics_.add(table.span, std::format("{} needs the option `{}`", owner, option.name), option.help);
    }
  }
  return is_valid ? std::optional(values) : std::nullopt;
}

std::optional<Literal> OptionReader::checked(const Setting& setting, const Option& option, bool writes_folder) {
  if (setting.has_fault()) return std::nullopt;
  auto value = converted(setting, option.type);
  if (!value) {
    const auto found = setting.kind == Kind::Table ? setting.type_name() : to_string(setting.literal());
    diagnostics_.add(setting.span,
                     std::format("`{}` must be {}, not {}", option.name, describe_type(option.type), found),
                     type_hint(setting, option.type));
    return std::nullopt;
  }
  if (const auto number = number_in(setting);
      number && (*number < option.minimum.value_or(*number) || *number > option.maximum.value_or(*number))) {
    diagnostics_.add(setting.span, std::format("`{}` cannot be {}", option.name, to_string(setting.scalar)),
                     "it must be " + describe_range(option));
    return std::nullopt;
  }
  if (!is_allowed(setting, option)) return std::nullopt;
  if (!option.takes_paths()) return value;
  if (setting.kind != Kind::List) return checked_path(setting, option, writes_folder);
  Literal::List paths;
  for (const auto& item : setting.members) paths.push_back(checked_path(item, option, writes_folder));
  return Literal{paths};
}

Literal OptionReader::checked_path(const Setting& setting, const Option& option, bool writes_folder) {
  const bool is_written = option.access == Option::Access::Writes;
  const auto path = is_written && writes_folder ? named_folder(resolve(setting)) : resolve(setting);
  if (checks_files_ && option.access == Option::Access::Reads) claim_source(setting);
  if (checks_files_ && is_written) claim_output(setting, path, writes_folder);
  return Literal{path.string()};
}

bool OptionReader::is_allowed(const Setting& setting, const Option& option) const {
  const auto before = diagnostics_.count();
  const auto check = [&](const std::string& word, Span span, std::string_view verb) {
    if (option.allowed.empty() || std::ranges::count(option.allowed, word) > 0) return;
    const auto close = closest(word, option.allowed);
    diagnostics_.add(span, std::format("`{}` cannot {} `{}`", option.name, verb, word),
                     (close ? std::format("did you mean `{}`? The choices are ", *close) : "the choices are ") +
                         list_names(option.allowed, option.allowed.size()));
  };
  if (is_text(setting)) check(to_text(setting.scalar), setting.span, "be");
  for (const auto& member : setting.members) {
    if (setting.kind == Kind::Table) {
      check(member.key, member.key_span, "have the key");
    } else {
      check(to_text(member.scalar), member.span, "hold");
    }
  }
  return diagnostics_.count() == before;
}

std::vector<const Setting*> OptionReader::tables(const Setting& parent, const std::string& key,
                                                 const std::string& header) const {
  const Setting* list = parent.find(key);
  if (!list || list->kind == Kind::Faulty) return {};
  std::vector<const Setting*> found;
  for (const auto& member : list->members) found.push_back(&member);
  if (is_list_of(*list, is_table)) return found;
  diagnostics_.add(list->key_span, std::format("`{}` must be a list of tables", key),
                   std::format("write [[{}]], with double brackets", header));
  return list->kind == Kind::Table ? std::vector{list} : std::vector<const Setting*>();
}

std::vector<fs::path> OptionReader::existing_paths(const Setting* list) {
  if (!list) return {};
  std::vector<fs::path> paths;
  const Option option{.name = list->key, .type = OptionType::Path, .access = Option::Access::Reads};
  for (const auto& item : list->kind == Kind::List ? list->members : std::vector{*list}) {
    if (is_path(item) && places::is_remote(as_if_path(item))) {
      diagnostics_.add(item.span, "kiln loads no code from a store", "put the library on a disk, or in the image");
    } else if (const auto path = checked(item, option); path && places::is_visible(to_text(*path))) {
      paths.emplace_back(to_text(*path));
    }
  }
  return paths;
}

fs::path OptionReader::resolve(const Setting& setting) const {
  secrets_.allow(setting);
  return as_if_path(setting);
}

void OptionReader::add_source(const fs::path& path, Span span) {
  if (checks_files_ && !claim_on(path)) claims_.push_back({path, file_identity(path), Option::Access::Reads, span});
}

std::vector<fs::path> OptionReader::sources() const {
  std::vector<fs::path> paths;
  for (const auto& each : claims_) {
    if (each.access == Option::Access::Reads) paths.push_back(each.path);
  }
  return paths;
}

const OptionReader::Claim* OptionReader::claim_on(const fs::path& path) const {
  const auto identity = file_identity(path);
  const auto found = std::ranges::find_if(claims_, [&](const Claim& claim) {
    return claim.identity == identity || (claim.is_folder && is_inside(path, claim.path));
  });
  return found == claims_.end() ? nullptr : &*found;
}

void OptionReader::claim_source(const Setting& setting) {
  const auto path = resolve(setting);
  const Claim* earlier = claim_on(path);
  const bool will_exist = earlier && earlier->access == Option::Access::Writes;
  if (!will_exist && !places::is_visible(path)) {
    diagnostics_.add(setting.span, std::format("{} does not exist", display(path)),
                     missing_file_hint(path, to_text(setting.scalar), setting.is_from_command_line));
  }
  add_source(path, setting.span);
  for (const auto& file : files_behind(path)) add_source(file, setting.span);
}

void OptionReader::claim_output(const Setting& setting, const fs::path& path, bool is_folder) {
  const auto refuse = [&](const std::string& cause, const char* way_out) {
    diagnostics_.add(setting.span, display(path) + " " + cause, way_out);
  };
  const auto use_of = [](const Claim& claim) {
    return std::format("{} on line {}", claim.access == Option::Access::Reads ? "read" : "written", claim.span.line);
  };
  const Claim* earlier = claim_on(path);
  const auto inner =
      std::ranges::find_if(claims_, [&](const Claim& claim) { return is_folder && is_inside(claim.path, path); });
  std::error_code ignored;
  if (earlier && earlier->span.line == 0) {
    refuse("is the pipeline itself", "choose another path");
  } else if (earlier && earlier->identity != file_identity(path)) {
    refuse("is in a folder that is " + use_of(*earlier) + ", and replaced whole", "choose another path");
  } else if (earlier) {
    refuse("is also " + use_of(*earlier), "choose another path");
  } else if (inner != claims_.end()) {
    refuse("would be replaced whole, and with it " + display(inner->path), "choose a folder of its own");
  } else if (!is_folder && (!path.has_filename() || (places::is_visible(path) && places::is_folder(path)))) {
    refuse("is a folder", "name a file in it");
  } else if (fs::is_other(path, ignored)) {
    refuse("is a device or a pipe", "name a regular file");
  } else if (to_text(setting.scalar).starts_with("~/")) {
    diagnostics_.add(setting.span, "~ would be the name of a new folder here", "write ${env.HOME} for ~");
  }
  claims_.push_back({path, file_identity(path), Option::Access::Writes, setting.span, is_folder});
}

}  // namespace kiln
