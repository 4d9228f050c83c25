#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>

namespace kiln::pt2 {

/// Ends the reasoning about a formula that is too large, or not of integers.
class Undecidable : public std::domain_error {
 public:
  Undecidable() : std::domain_error("the formula is beyond exact reasoning") {}
};

/// A sum of products of named integers. Its arithmetic is exact, or throws Undecidable.
class Polynomial {
 public:
  using Product = std::multiset<std::string>;

  Polynomial(std::int64_t constant = 0) : Polynomial({}, constant) {}
  Polynomial(Product product, std::int64_t coefficient);

  /// No coefficient is zero.
  const std::map<Product, std::int64_t>& terms() const { return terms_; }
  std::int64_t constant_term() const { return terms_.contains({}) ? terms_.at({}) : 0; }
  bool is_constant() const { return terms_.size() == terms_.count({}); }

  /// Of long division by a divisor that is not zero. The terms that do not divide are left over.
  Polynomial quotient_by(const Polynomial& divisor) const;
  /// Nothing unless it divides without a remainder.
  std::optional<Polynomial> over(const Polynomial& divisor) const;

  friend Polynomial operator+(Polynomial sum, const Polynomial& other);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * -1; }

 private:
  void add(const Product& product, std::int64_t coefficient);

  std::map<Product, std::int64_t> terms_;
};

}  // namespace kiln::pt2
