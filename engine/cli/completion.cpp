#include "cli/completion.hpp"

#include <format>

#include <kiln/support/text.hpp>

namespace kiln {
namespace {

constexpr auto stage_names = "kiln stages 2>/dev/null | cut -d' ' -f1";

Names flags_of(const CLI::App& command) {
  Names flags;
  for (const auto* option : command.get_options()) {
    for (const auto& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return flags;
}

Names subcommands_of(const CLI::App& command) {
  Names names;
  for (const auto* each : command.get_subcommands({})) names.push_back(each->get_name());
  return names;
}

std::string bash_script(const CLI::App& app) {
  std::string cases;
  for (const auto* command : app.get_subcommands({})) {
    auto flags = flags_of(*command);
    for (const auto* nested : command->get_subcommands({}))
      std::ranges::copy(flags_of(*nested), std::back_inserter(flags));
    cases += std::format(
        "    {}) flags='{}' words=\"{}\" ;;\n", command->get_name(), join(flags, " "),
        command->get_name() == "stages" ? std::format("$({})", stage_names) : join(subcommands_of(*command), " "));
  }
  return std::format(R"sh(_kiln() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} flags='{}' words='{}'
  [[ $COMP_CWORD -gt 1 ]] && case ${{COMP_WORDS[1]}} in
{}  esac
  [[ $word == -* ]] && words=$flags
  # shellcheck disable=SC2207
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _kiln kiln
)sh",
                     join(flags_of(app), " "), join(subcommands_of(app), " "), cases);
}

std::string fish_script(const CLI::App& app) {
  auto text = std::format("complete -c kiln -n '__fish_seen_subcommand_from stages' -f -a \"({})\"\n", stage_names);
  for (const auto* command : app.get_subcommands({})) {
    text += std::format("complete -c kiln -n __fish_use_subcommand -f -a {} -d \"{}\"\n", command->get_name(),
                        command->get_description());
    for (const auto& flag : flags_of(*command))
      text += std::format("complete -c kiln -n '__fish_seen_subcommand_from {}' -l {}\n", command->get_name(),
                          flag.substr(2));
  }
  return text;
}

}  // namespace

std::string completion_script(const CLI::App& app, const std::string& shell) {
  if (shell == "fish") return fish_script(app);
  return (shell == "zsh" ? "autoload -U +X compinit bashcompinit && compinit && bashcompinit\n" : "") +
         bash_script(app);
}

}  // namespace kiln
