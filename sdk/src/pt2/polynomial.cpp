#include "pt2/polynomial.hpp"

#include <algorithm>
#include <cmath>

namespace kiln::pt2 {
namespace {

constexpr std::size_t most_terms = 256;
constexpr std::size_t most_factors = 16;
/// Sums of so many such numbers are still exact as doubles.
constexpr double largest_coefficient = 0x1p44;

std::int64_t exactly(double number) {
  if (std::abs(number) > largest_coefficient) throw Undecidable();
  return static_cast<std::int64_t>(number);
}

/// The term of the highest degree, in an order that multiplying preserves.
const std::pair<const Polynomial::Product, std::int64_t>& leading_term(const Polynomial& polynomial) {
  return *std::ranges::max_element(polynomial.terms(), [](const auto& a, const auto& b) {
    return a.first.size() != b.first.size() ? a.first.size() < b.first.size() : a.first > b.first;
  });
}

}  // namespace

Polynomial::Polynomial(Product product, std::int64_t coefficient) {
  if (exactly(static_cast<double>(coefficient)) != 0) terms_.emplace(std::move(product), coefficient);
}

void Polynomial::add(const Product& product, std::int64_t coefficient) {
  auto& sum = terms_[product];
  sum = exactly(static_cast<double>(sum + coefficient));
  if (sum == 0) terms_.erase(product);
  if (terms_.size() > most_terms || product.size() > most_factors) throw Undecidable();
}

Polynomial operator+(Polynomial sum, const Polynomial& other) {
  for (const auto& [product, coefficient] : other.terms_) sum.add(product, coefficient);
  return sum;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [first, scale] : a.terms_) {
    for (const auto& [second, coefficient] : b.terms_) {
      auto both = first;
      both.insert(second.begin(), second.end());
      result.add(both, exactly(static_cast<double>(scale) * static_cast<double>(coefficient)));
    }
  }
  return result;
}

Polynomial Polynomial::quotient_by(const Polynomial& divisor) const {
  const auto& [factors, scale] = leading_term(divisor);
  Polynomial quotient;
  for (auto rest = *this; !rest.terms_.empty();) {
    const auto [product, coefficient] = leading_term(rest);
    if (coefficient % scale != 0 || !std::ranges::includes(product, factors)) {
      rest.terms_.erase(product);
      continue;
    }
    Product others;
    std::ranges::set_difference(product, factors, std::inserter(others, others.end()));
    const Polynomial step(others, coefficient / scale);
    quotient = quotient + step;
    rest = rest - step * divisor;
  }
  return quotient;
}

std::optional<Polynomial> Polynomial::over(const Polynomial& divisor) const {
  if (divisor.terms_.empty()) return std::nullopt;
  const auto quotient = quotient_by(divisor);
  return (*this - quotient * divisor).terms_.empty() ? std::optional(quotient) : std::nullopt;
}

}  // namespace kiln::pt2
