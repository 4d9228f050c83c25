#include "document/secrets.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>

namespace kiln {
namespace {

/// Whether a value is at a place in a text. A short one such as "1" must stand alone, or every figure would hold it.
bool stands_at(std::string_view text, std::size_t place, std::string_view value) {
  constexpr std::size_t least_distinctive = 6;
  if (!text.substr(place).starts_with(value)) return false;
  const auto continues = [&](std::size_t i) {
    return i < text.size() &&
           (std::isalnum(static_cast<unsigned char>(text[i])) != 0 || text[i] == '_' || text[i] == '.');
  };
  return value.size() >= least_distinctive || (!continues(place - 1) && !continues(place + value.size()));
}

}  // namespace

Literal concealed_literal(const Setting& setting) {
  if (setting.members.empty()) return setting.concealed.empty() ? setting.literal() : Literal{setting.concealed};
  Literal::List list;
  Literal::Table table;
  for (const auto& member : setting.members) {
    if (setting.kind == Setting::Kind::List) {
      list.push_back(concealed_literal(member));
    } else {
      table.push_back({member.key, concealed_literal(member)});
    }
  }
  return setting.kind == Setting::Kind::List ? Literal{list} : Literal{table};
}

Secrets::Secrets(const Setting& document) {
  gather(document);
  std::erase_if(secrets_, [](const Secret& secret) { return secret.value.empty(); });
  std::ranges::stable_sort(secrets_, std::greater(), [](const Secret& secret) { return secret.value.size(); });
}

void Secrets::gather(const Setting& setting) {
  for (const auto& member : setting.members) gather(member);
  const auto& concealed = setting.concealed;
  if (concealed.empty()) return;
  const auto add = [&](const std::string& value, const std::string& stand_in) {
    secrets_.push_back({setting.span, value, stand_in});
    const auto quoted = to_string(Literal{value});
    if (const auto escaped = quoted.substr(1, quoted.size() - 2); escaped != value)
      secrets_.push_back({setting.span, escaped, stand_in});
  };
  add(to_text(setting.scalar), concealed);
  constexpr std::string_view opening = "${env.";
  for (auto start = concealed.find(opening); start != std::string::npos; start = concealed.find(opening, start + 1)) {
    const auto name = concealed.substr(start + opening.size(), concealed.find('}', start) - start - opening.size());
    if (const char* value = std::getenv(name.c_str())) add(value, std::string(opening) + name + "}");
  }
}

void Secrets::allow(const Setting& path) {
  std::erase_if(secrets_, [&](const Secret& secret) { return secret.span == path.span; });
}

std::string Secrets::hidden_in(std::string text) const {
  for (std::size_t place = 0; !secrets_.empty() && place < text.size();) {
    const auto found =
        std::ranges::find_if(secrets_, [&](const Secret& secret) { return stands_at(text, place, secret.value); });
    if (found != secrets_.end()) text.replace(place, found->value.size(), found->stand_in);
    place += found != secrets_.end() ? found->stand_in.size() : 1;
  }
  return text;
}

Literal Secrets::hidden_in(Literal value) const {
  std::visit(Overloaded{[&](std::string& text) { text = hidden_in(text); },
                        [&](Literal::List& list) {
                          for (auto& item : list) item = hidden_in(item);
                        },
                        [&](Literal::Table& table) {
                          for (auto& [key, item] : table) item = hidden_in(item);
                        },
                        [](const auto&) {}},
             value.value);
  return value;
}

Event Secrets::hidden_in(Event event) const {
  if (secrets_.empty()) return event;
  std::visit(Overloaded{
                 [&](event::Message& message) { message.text = hidden_in(message.text); },
                 [&](event::Progress& progress) { progress.task = hidden_in(progress.task); },
                 [&](event::StageStarted& stage) { stage.target = hidden_in(stage.target); },
                 [&](event::Metric& metric) { metric.value = hidden_in(metric.value); },
                 [&](event::ArtifactPublished& artifact) {
                   for (auto& line : artifact.accepts) line = hidden_in(line);
                 },
                 [&](event::Listing& listing) {
                   for (auto& line : listing.lines) line = hidden_in(line);
                 },
                 [&](event::Failed& failed) { failed.text = hidden_in(failed.text); },
                 [](const auto&) {},
             },
             event);
  return event;
}

}  // namespace kiln
