#include <algorithm>
#include <format>
#include <iomanip>
#include <sstream>

#include <kiln/support/literal.hpp>
#include <kiln/support/overloaded.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

bool Literal::operator==(const Literal& other) const = default;

const Literal* find(const Literal::Table& table, std::string_view key) {
  const auto entry = std::ranges::find(table, key, &Literal::Table::value_type::first);
  return entry == table.end() ? nullptr : &entry->second;
}

std::string to_string(const Literal& literal) {
  return std::visit(Overloaded{
                        [](const auto& plain) { return std::format("{}", plain); },
                        [](double number) {
                          const auto text = std::format("{}", number);
                          return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
                        },
                        [](const std::string& text) { return (std::ostringstream() << std::quoted(text)).str(); },
                        [](const Literal::List& list) {
                          Names items;
                          for (const auto& item : list) items.push_back(to_string(item));
                          return "[" + join(items, ", ") + "]";
                        },
                        [](const Literal::Table& table) {
                          Names items;
                          for (const auto& [key, item] : table) items.push_back(key + " = " + to_string(item));
                          return items.empty() ? std::string("{}") : "{ " + join(items, ", ") + " }";
                        },
                    },
                    literal.value);
}

std::string to_text(const Literal& literal) {
  const auto* text = literal.as<std::string>();
  return text ? *text : to_string(literal);
}

}  // namespace kiln
