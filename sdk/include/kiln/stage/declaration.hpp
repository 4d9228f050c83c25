#pragma once

// How a stage, a format or a data source describes itself to the engine.

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <kiln/stage/option.hpp>
#include <kiln/support/configurable.hpp>
#include <kiln/support/registry.hpp>

namespace kiln {

/// What a stage does to the model's outputs. Verification holds it to its word.
enum class Effect : std::uint8_t { Preserves, Approximates, Redefines };

namespace detail {
void set_option(const Declaration& declaration, const std::string& name, const Literal& value);
}

/// An extension that the pipeline has chosen for a stage, such as the format of `save`.
template <class Interface>
struct Chosen {
  std::string name;  ///< What a stage's member holds at first is the default.
  std::shared_ptr<Interface> extension;
  std::shared_ptr<const Declaration> declaration;

  Interface* operator->() const { return extension.get(); }
  Interface& operator*() const { return *extension; }

  /// Sets an option of an extension that a plugin has chosen for itself. Throws unless the option takes the value.
  void set(const std::string& option, const Literal& value) const { detail::set_option(*declaration, option, value); }
};

/// A new instance of a stage, a format or a data source, which has declared itself. Its options have their defaults.
template <class Interface>
Chosen<Interface> choose(const std::string& name);

/// How a stage lets the pipeline choose such an extension.
struct Choice {
  std::string kind;         ///< As in the registry.
  std::string option;       ///< The one that names the extension.
  std::string path_option;  ///< Failing that, the one whose file extension tells.
  std::string fallback;     ///< Failing that too, this one. Empty if there is none.
  /// Makes the extension of a name, and gives it to the stage.
  std::function<Chosen<Configurable>(const std::string&)> make;
};

/// Something that no earlier stage may have provided, and what to tell the user if one has.
struct Refusal {
  std::string what;
  std::string cause;
  std::string way_out;
};

/// All that the engine knows of a stage. Validation, `kiln stages` and the schema come from it. A format or a data
/// source declares only its summary, its options, and what it needs and refuses.
class Declaration {
 public:
  /// One sentence on what it does.
  Declaration& summary(std::string text);
  /// What the stage does to the outputs. One that says nothing must preserve them.
  Declaration& effect(Effect effect);
  /// Approximates, by computing in int8 or a 16-bit type. Runtimes differ in how they round those.
  Declaration& reduces_precision();
  /// Something that an earlier stage must provide, such as "model".
  Declaration& needs(std::string what);
  /// Something that no earlier stage may have provided, such as "quantized weights".
  Declaration& refuses(std::string what, std::string cause, std::string way_out);
  /// Something that later stages may need. Providing "model" starts afresh, with a new reference and a new entry point.
  Declaration& provides(std::string what);
  /// Provides something that is made from the model, and so is gone once a stage changes its outputs.
  Declaration& derives(std::string what);
  /// Redefines the model as part of a larger one, with a new entry point. It is applied to every earlier state too, so
  /// that they stay comparable. The option named here holds the new example inputs.
  Declaration& encloses(std::string inputs_option, std::string help);

  /// Runs the checks of earlier stages on what it writes.
  Declaration& publishes();
  /// The path that is written is a folder, and not a file.
  Declaration& writes_folder();

  /// Binds an option to a member of the stage. The member's present value is the default.
  template <class T>
  Option& option(std::string name, T& member, std::string help) {
    Option& added = bind<T>(std::move(name), member, std::move(help));
    added.default_value = detail::OptionTraits<T>::show(member);
    return added;
  }

  /// Binds an option that has no default.
  template <class T>
  Option& option(std::string name, std::optional<T>& member, std::string help) {
    return bind<T>(std::move(name), member, std::move(help));
  }

  /// Binds an option that names an extension, whose own options then go in the same table. Where the pipeline does not
  /// set it, the file extension of `path_option` chooses.
  template <class Interface>
  Option& choice(std::string name, Chosen<Interface>& member, std::string path_option, std::string help) {
    const auto make = [&member](const std::string& chosen) {
      member = choose<Interface>(chosen);
      return Chosen<Configurable>{member.name, member.extension, member.declaration};
    };
    choices_.push_back({Interface::registry_kind, name, std::move(path_option), member.name, make});
    return add(std::move(name), std::move(help), OptionType::Text, [](const Literal&) {})
        .choices(registry::names(Interface::registry_kind));
  }

  // What has been declared, for the engine and for tools.
  const std::string& summary() const { return summary_; }
  Effect effect() const { return effect_; }
  bool is_precision_reduced() const { return reduces_precision_; }
  const Names& needed() const { return needed_; }
  const std::vector<Refusal>& refused() const { return refused_; }
  const Names& provided() const { return provided_; }
  const Names& derived() const { return derived_; }
  const std::deque<Option>& options() const { return options_; }
  const std::vector<Choice>& choices() const { return choices_; }
  bool provides_model() const;
  bool is_enclosing() const;
  bool is_publishing() const { return publishes_; }
  bool is_writing_folder() const { return writes_folder_; }

  /// Whether the stage brings a new model or a larger one, and so a new call to export.
  bool starts_entry_point() const { return provides_model() || is_enclosing(); }
  /// Whether what earlier stages derived from the model is gone after this one. Planning and running both go by it.
  bool outdates_derived() const { return provides_model() || effect_ != Effect::Preserves; }

  /// Takes on the options of a `Chosen` extension, and whether it writes a folder. Throws if a name is taken.
  void include(const Declaration& chosen);

 private:
  template <class T, class Member>
  Option& bind(std::string name, Member& member, std::string help) {
    using Traits = detail::OptionTraits<T>;
    return add(std::move(name), std::move(help), Traits::type,
               [&member](const Literal& literal) { member = Traits::read(literal); });
  }
  Option& add(std::string name, std::string help, OptionType type, std::function<void(const Literal&)> assign);

  std::string summary_;
  Effect effect_ = Effect::Preserves;
  bool reduces_precision_ = false;
  bool publishes_ = false;
  bool writes_folder_ = false;
  Names needed_;
  std::vector<Refusal> refused_;
  Names provided_;
  Names derived_;
  std::deque<Option> options_;
  std::vector<Choice> choices_;
};

template <class Interface>
Chosen<Interface> choose(const std::string& name) {
  const auto extension = registry::create<Interface>(Interface::registry_kind, name);
  const auto declaration = std::make_shared<Declaration>();
  extension->declare(*declaration);
  return {name, extension, declaration};
}

}  // namespace kiln
