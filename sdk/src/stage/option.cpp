#include <kiln/stage/option.hpp>

namespace kiln {

Option& Option::required() {
  is_required = true;
  default_value.reset();
  return *this;
}

Option& Option::range(double least, std::optional<double> most) {
  minimum = least;
  maximum = most;
  return *this;
}

Option& Option::choices(Names values) {
  allowed = std::move(values);
  return *this;
}

Option& Option::reads() {
  access = Access::Reads;
  return *this;
}

Option& Option::writes() {
  access = Access::Writes;
  return *this;
}

namespace detail {

std::filesystem::path OptionTraits<std::filesystem::path>::read(const Literal& literal) { return to_text(literal); }

Literal OptionTraits<std::filesystem::path>::show(const std::filesystem::path& value) { return {value.string()}; }

using Paths = std::vector<std::filesystem::path>;

Paths OptionTraits<Paths>::read(const Literal& literal) {
  const auto texts = literal.as<Literal::List>() ? OptionTraits<Names>::read(literal) : Names{to_text(literal)};
  return {texts.begin(), texts.end()};
}

Literal OptionTraits<Paths>::show(const Paths& value) {
  return OptionTraits<Names>::show({value.begin(), value.end()});
}

Names OptionTraits<Names>::read(const Literal& literal) {
  Names names;
  for (const auto& item : std::get<Literal::List>(literal.value)) names.push_back(to_text(item));
  return names;
}

Literal OptionTraits<Names>::show(const Names& value) {
  Literal::List list;
  for (const auto& name : value) list.push_back({name});
  return {list};
}

std::vector<std::int64_t> OptionTraits<std::vector<std::int64_t>>::read(const Literal& literal) {
  std::vector<std::int64_t> numbers;
  for (const auto& item : std::get<Literal::List>(literal.value)) numbers.push_back(std::get<std::int64_t>(item.value));
  return numbers;
}

Literal OptionTraits<std::vector<std::int64_t>>::show(const std::vector<std::int64_t>& value) {
  Literal::List list;
  for (const auto number : value) list.push_back({number});
  return {list};
}

std::vector<double> OptionTraits<std::vector<double>>::read(const Literal& literal) {
  std::vector<double> numbers;
  for (const auto& item : literal.as<Literal::List>() ? *literal.as<Literal::List>() : Literal::List{literal}) {
    const auto* whole = item.as<std::int64_t>();
    numbers.push_back(whole ? static_cast<double>(*whole) : std::get<double>(item.value));
  }
  return numbers;
}

Literal OptionTraits<std::vector<double>>::show(const std::vector<double>& value) {
  Literal::List list;
  for (const auto number : value) list.push_back({number});
  return {list};
}

Amount OptionTraits<Amount>::read(const Literal& literal) {
  if (const auto* count = literal.as<std::int64_t>()) return *count;
  return std::get<double>(literal.value);
}

Literal OptionTraits<Amount>::show(const Amount& value) {
  return std::visit([](auto number) { return Literal{number}; }, value);
}

using Texts = std::map<std::string, std::string>;

Texts OptionTraits<Texts>::read(const Literal& literal) {
  Texts texts;
  for (const auto& [key, value] : std::get<Literal::Table>(literal.value)) texts[key] = to_text(value);
  return texts;
}

Literal OptionTraits<Texts>::show(const Texts& value) {
  Literal::Table table;
  for (const auto& [key, text] : value) table.emplace_back(key, Literal{text});
  return {table};
}

}  // namespace detail

}  // namespace kiln
