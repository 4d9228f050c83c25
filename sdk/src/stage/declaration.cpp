#include <algorithm>

#include <kiln/stage/declaration.hpp>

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

Amount OptionTraits<Amount>::read(const Literal& literal) {
  if (const auto* count = literal.as<std::int64_t>()) return *count;
  return std::get<double>(literal.value);
}

Literal OptionTraits<Amount>::show(const Amount& value) {
  return std::visit([](auto number) { return Literal{number}; }, value);
}

}  // namespace detail

Declaration& Declaration::summary(std::string text) {
  summary_ = std::move(text);
  return *this;
}

Declaration& Declaration::effect(Effect effect) {
  effect_ = effect;
  return *this;
}

Declaration& Declaration::needs(std::string what) {
  needed_.push_back(std::move(what));
  return *this;
}

Declaration& Declaration::reduces_precision() {
  reduces_precision_ = true;
  return effect(Effect::Approximates);
}

Declaration& Declaration::derives(std::string what) {
  derived_.push_back(what);
  return provides(std::move(what));
}

Declaration& Declaration::encloses(std::string inputs_option, std::string help) {
  add(std::move(inputs_option), std::move(help), OptionType::Inputs, [](const Literal&) {});  // The engine reads it.
  return effect(Effect::Redefines).needs("model");
}

Declaration& Declaration::publishes() {
  publishes_ = true;
  return *this;
}

bool Declaration::is_enclosing() const { return std::ranges::count(options_, OptionType::Inputs, &Option::type) > 0; }

Declaration& Declaration::provides(std::string what) {
  provided_.push_back(std::move(what));
  return *this;
}

bool Declaration::provides_model() const { return std::ranges::count(provided_, "model") > 0; }

Option& Declaration::add(std::string name, std::string help, OptionType type,
                         std::function<void(const Literal&)> assign) {
  return options_.emplace_back(
      Option{.name = std::move(name), .help = std::move(help), .type = type, .assign = std::move(assign)});
}

}  // namespace kiln
