#include <algorithm>

#include <kiln/stage/declaration.hpp>
#include <kiln/support/error.hpp>

namespace kiln {
namespace {

bool is_within_bounds(const Literal& value, const Option& option) {
  if (const auto* text = value.as<std::string>())
    return option.allowed.empty() || std::ranges::count(option.allowed, *text) > 0;
  if (const auto* integer = value.as<std::int64_t>()) return is_within_bounds({static_cast<double>(*integer)}, option);
  const auto* number = value.as<double>();
  return !number || (*number >= option.minimum.value_or(*number) && *number <= option.maximum.value_or(*number));
}

}  // namespace

void detail::set_option(const Declaration& declaration, const std::string& name, const Literal& value) {
  Names names;
  for (const auto& option : declaration.options()) names.push_back(option.name);
  const auto found = std::ranges::find(declaration.options(), name, &Option::name);
  if (found == declaration.options().end()) throw Error("there is no option `" + name + "`", suggest(name, names));
  if (!is_within_bounds(value, *found))
    throw Error("the option `" + name + "` cannot be " + to_string(value), "`kiln stages` lists what it takes");
  try {
    found->assign(value);
  } catch (const std::bad_variant_access&) {
    throw Error("the option `" + name + "` cannot be " + to_string(value), "give it a value of its own type");
  }
}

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

Declaration& Declaration::writes_folder() {
  writes_folder_ = true;
  return *this;
}

Declaration& Declaration::refuses(std::string what, std::string cause, std::string way_out) {
  refused_.push_back({std::move(what), std::move(cause), std::move(way_out)});
  return *this;
}

void Declaration::include(const Declaration& chosen) {
  for (const auto& option : chosen.options_) {
    if (option.name == "use" || option.name == "enabled" ||
        std::ranges::count(options_, option.name, &Option::name) > 0)
      throw Error("its option `" + option.name + "` has the name of one of the stage's", "rename it in the plugin");
    options_.push_back(option);
  }
  writes_folder_ = writes_folder_ || chosen.writes_folder_;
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
