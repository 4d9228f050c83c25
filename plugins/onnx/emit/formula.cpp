#include "emit/formula.hpp"

#include <algorithm>
#include <iterator>

#include <kiln/support/text.hpp>

namespace kiln::onnx {

Formula::Formula(std::int64_t number) {
  if (number != 0) terms_[{}] = number;
}

Formula Formula::operator+(const Formula& other) const {
  auto sum = *this;
  for (const auto& [names, factor] : other.terms_) sum.terms_[names] += factor;
  std::erase_if(sum.terms_, [](const auto& term) { return term.second == 0; });
  return sum;
}

Formula Formula::operator*(const Formula& other) const {
  Formula product;
  for (const auto& [names, factor] : terms_) {
    for (const auto& [other_names, other_factor] : other.terms_) {
      auto all = names;
      all.insert(other_names.begin(), other_names.end());
      product.terms_[all] += factor * other_factor;
    }
  }
  return product + 0;
}

std::optional<Formula> Formula::divided_by(const Formula& divisor) const {
  if (divisor.terms_.size() != 1) return std::nullopt;
  const auto& [common, by] = *divisor.terms_.begin();
  Formula quotient;
  for (const auto& [names, factor] : terms_) {
    if (factor % by != 0 || !std::ranges::includes(names, common)) return std::nullopt;
    std::multiset<std::string> rest;
    std::ranges::set_difference(names, common, std::inserter(rest, rest.end()));
    quotient.terms_[rest] = factor / by;
  }
  return quotient;
}

std::optional<std::int64_t> Formula::as_number() const {
  if (!names().empty()) return std::nullopt;
  return terms_.empty() ? 0 : terms_.begin()->second;
}

bool Formula::is_never_negative() const {
  return std::ranges::all_of(terms_, [](const auto& term) { return term.second > 0; });
}

bool Formula::is_short() const {
  // The bound on factors also keeps a product of two such formulas from overflowing.
  constexpr std::int64_t largest = 1 << 28;
  return terms_.size() <= 4 && std::ranges::all_of(terms_, [](const auto& term) {
           return term.first.size() <= 4 && -largest < term.second && term.second < largest;
         });
}

std::set<std::string> Formula::names() const {
  std::set<std::string> all;
  for (const auto& [names, factor] : terms_) all.insert(names.begin(), names.end());
  return all;
}

std::string Formula::text() const {
  std::string named;
  std::string constant;
  for (const auto& [names, factor] : terms_) {
    Names factors;
    // The name of an input's axis may itself be a sum, such as `n+1`.
    for (const auto& name : names) {
      const bool is_plain = (factor == 1 && names.size() == 1) || name.find_first_of("+-") == std::string::npos;
      factors.push_back(is_plain ? name : "(" + name + ")");
    }
    if (std::abs(factor) != 1 || names.empty()) factors.insert(factors.begin(), std::to_string(std::abs(factor)));
    auto& part = names.empty() ? constant : named;
    part += (factor < 0 ? "-" : "+") + join(factors, "*");
  }
  const auto whole = named + constant;
  return whole.empty() ? "0" : whole.substr(whole.starts_with('+') ? 1 : 0);
}

}  // namespace kiln::onnx
