#include "worker/listings.hpp"

#include <algorithm>
#include <format>

#include <kiln/support/registry.hpp>

#include "config/choices.hpp"
#include "config/options.hpp"

namespace kiln {
namespace {

const char* name_of(Effect effect) {
  return effect == Effect::Preserves ? "preserves" : effect == Effect::Approximates ? "approximates" : "redefines";
}

std::string describe_role(const Declaration& stage) {
  auto text = std::format("It {} the outputs.", name_of(stage.effect()));
  if (!stage.needed().empty()) text += std::format(" Needs: {}.", join(stage.needed(), ", "));
  if (!stage.provided().empty()) text += std::format(" Provides: {}.", join(stage.provided(), ", "));
  return text;
}

std::string describe_value(const Option& option) {
  Names facts{describe_type(option.type)};
  if (const auto range = describe_range(option); !range.empty()) facts.push_back(range);
  if (option.is_required) facts.emplace_back("required");
  if (option.default_value) facts.push_back("default " + to_string(*option.default_value));
  return join(facts, ", ");
}

std::string describe_choices(const Option& option, std::string_view before) {
  if (option.allowed.empty()) return {};
  return std::format("{}{}: {}", before, option.type == OptionType::Table ? "Keys" : "One of",
                     join(option.allowed, ", "));
}

/// "The format `pt2` (.pt2): An exported program. Needs: ..."
std::string describe_extension(const Choice& choice, const Chosen<Configurable>& chosen) {
  auto text = std::format("The {} `{}`", choice.kind, chosen.name);
  if (const auto aliases = registry::aliases(choice.kind, chosen.name); !aliases.empty())
    text += std::format(" ({})", join(aliases, ", "));
  if (!chosen.declaration->summary().empty()) text += ": " + chosen.declaration->summary();
  if (!chosen.declaration->needed().empty())
    text += std::format(" Needs: {}.", join(chosen.declaration->needed(), ", "));
  return text;
}

std::string option_list(const Declaration& declaration) {
  std::string text;
  for (const auto& option : declaration.options()) {
    text += std::format("  {} ({})\n      {}{}\n", option.name, describe_value(option), option.help,
                        describe_choices(option, "\n      "));
  }
  return text;
}

std::string option_table(const Declaration& declaration) {
  if (declaration.options().empty()) return {};
  std::string text = "\n| option | value | meaning |\n| --- | --- | --- |\n";
  for (const auto& option : declaration.options()) {
    text += std::format("| `{}` | {} | {}{} |\n", option.name, describe_value(option), option.help,
                        describe_choices(option, " "));
  }
  return text;
}

/// A stage's options, and then those of each extension that it may be given.
std::string all_options(const Declaration& stage, std::string (*options_of)(const Declaration&)) {
  auto text = options_of(stage);
  for (const auto& choice : stage.choices()) {
    for (const auto& chosen : alternatives(choice))
      text += std::format("\n{}\n{}", describe_extension(choice, chosen), options_of(*chosen.declaration));
  }
  return text;
}

std::string describe_steps(const std::vector<Step>& steps, const Secrets& secrets, std::string_view indent) {
  std::string text;
  for (const auto& step : steps) {
    Names options;
    for (const auto& [name, value] : step.options) {
      const bool is_path = std::ranges::find(step.declaration->options(), name, &Option::name)->takes_paths();
      options.push_back(name + " = " + to_string(is_path ? value : secrets.hidden_in(value)));
    }
    text += std::format("{}{}{}{}\n", indent, step.use, options.empty() ? "" : ": ", join(options, ", "));
  }
  return text;
}

}  // namespace

std::string list_stages() {
  std::string text;
  for (const auto& name : registry::names("stage"))
    text += std::format("{:<17} {}\n", name, Step(name).declaration->summary());
  return text;
}

std::string describe_stage(const std::string& name) {
  const Step step(name);
  const Declaration& stage = *step.declaration;
  return std::format("{}: {}\n\n{}\n{}{}", name, stage.summary(), describe_role(stage),
                     stage.options().empty() ? "" : "\nOptions:\n", all_options(stage, option_list));
}

std::string stage_reference() {
  std::string text =
      "# Stages\n\nThis page lists every stage with its options, and `kiln stages --markdown` generates it. A pipeline "
      "names a stage in `use`, and sets its options beside that. Every stage also takes `enabled`.\n\n"
      "```toml\n[[stage]]\nuse = \"quantize\"\nper_channel = true\n```\n";
  for (const auto& name : registry::names("stage")) {
    const Step step(name);
    const Declaration& stage = *step.declaration;
    text += std::format("\n## `{}`\n\n{} {}\n", name, stage.summary(), describe_role(stage));
    text += all_options(stage, option_table);
  }
  return text;
}

std::string describe_plan(const Plan& plan) {
  auto text = std::format("The pipeline `{}` is valid.\n{}", plan.secrets.hidden_in(plan.name),
                          describe_steps(plan.shared, plan.secrets, "  "));
  for (const auto& target : plan.targets)
    text += std::format("  target {}\n{}", plan.secrets.hidden_in(target.name),
                        describe_steps(target.steps, plan.secrets, "    "));
  return text;
}

}  // namespace kiln
