#include "json_mutator.hpp"

#include <array>
#include <limits>
#include <random>
#include <vector>

#include <kiln/support/json.hpp>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace kiln::fuzz {
namespace {

struct Member {
  Json* parent;
  Json::iterator place;
};

void add_members(Json& parent, std::vector<Member>& members) {
  for (auto place = parent.begin(); parent.is_structured() && place != parent.end(); ++place) {
    members.push_back({&parent, place});
    add_members(*place, members);
  }
}

std::string mutated_text(std::string text) {
  const auto size = text.size();
  text.resize(size + 64);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
  return text;
}

std::string key_of(const Member& member) { return member.parent->is_object() ? member.place.key() : ""; }

}  // namespace

std::string mutated_json(std::string_view text, unsigned seed) {
  auto json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  std::vector<Member> members;
  add_members(json, members);
  if (members.empty()) return std::string(text);

  std::minstd_rand random(seed);
  const auto pick = [&](const auto& choices) { return choices.at(random() % choices.size()); };
  const auto chosen = pick(members);
  // A value from under the same key is the likeliest to fit.
  auto other = pick(members);
  for (auto tries = random() % 200; tries > 0 && key_of(other) != key_of(chosen); --tries) other = pick(members);
  const Json value = *other.place;

  using Limits = std::numeric_limits<std::int64_t>;
  const std::array numbers{Limits::min(), -2L, -1L, 0L, 1L, 2L, 3L, 7L, 1L << 31U, Limits::max()};
  switch (random() % 8) {
    case 0: chosen.parent->erase(chosen.place); break;
    case 1: *chosen.place = pick(std::array{Json(), Json(true), Json(1e99), Json::array(), Json::object()}); break;
    case 2:
      (chosen.parent->is_array() ? chosen.parent->emplace_back() : (*chosen.parent)[key_of(other)]) = value;
      break;
    case 3:
    case 4: *chosen.place = chosen.place->is_string() ? Json(mutated_text(*chosen.place)) : Json(pick(numbers)); break;
    default: *chosen.place = value;
  }
  return dump(json);
}

}  // namespace kiln::fuzz
