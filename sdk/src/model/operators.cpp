#include <map>
#include <memory>
#include <string>

#include <kiln/model/operators.hpp>
#include <kiln/support/registry.hpp>

namespace kiln {
namespace {

std::map<std::string, std::shared_ptr<Operators>>& defined_operators() {
  // It is never destroyed, since LibTorch's registry may be gone by the time that the process ends.
  static auto& defined = *new std::map<std::string, std::shared_ptr<Operators>>;
  return defined;
}

}  // namespace

bool define_installed_operators() {
  auto& defined = defined_operators();
  const auto before = defined.size();
  for (const auto& name : registry::names("operators")) {
    if (!defined.contains(name)) defined.emplace(name, registry::create<Operators>("operators", name));
  }
  return defined.size() > before;
}

void withdraw_installed_operators() { defined_operators().clear(); }

}  // namespace kiln
