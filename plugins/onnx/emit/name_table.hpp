#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include <kiln/onnx/value.hpp>

namespace kiln::onnx {

/// The names in a model, which differ across its subgraphs too, and the constants and weights that have one.
class NameTable {
 public:
  struct Entry {
    std::string name;
    Value value;
  };

  /// Whether the file stores a value as an initializer. Any other constant is copied into a `Constant` node.
  static bool is_initializer(const Value& value);

  std::string unique(const std::string& wanted);
  void reserve(const std::string& name) { taken_.insert(name); }
  std::string new_symbol() { return Dim::computed_prefix + std::to_string(++symbol_count_); }

  /// The name by which nodes refer to a value. A constant gets one on its first use.
  std::string name_for(const Value& value);
  /// The same, but empty for a constant that has none yet.
  std::string find(const Value& value) const;

  /// Both are in the order of first use.
  std::vector<Entry> initializers() const { return entries_where(true); }
  std::vector<Entry> inline_constants() const { return entries_where(false); }

  /// Gives the name and the place of an initializer to another.
  void hand_over(const Value& from, const Value& to);
  /// Lets go of the constants that are not needed, and frees their names.
  void keep_only(const std::function<bool(const std::string& name)>& is_needed);

 private:
  /// Where an initializer's elements are, its name and its layout. For any other constant, its content.
  using Identity = std::tuple<const void*, std::string, Ints>;

  static Identity identity_of(const Value& constant);
  std::vector<Entry> entries_where(bool are_initializers) const;

  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
  int symbol_count_ = 0;

  std::map<Identity, std::size_t> serials_;
  std::map<std::size_t, Entry> entries_;  ///< By serial number.
  std::size_t next_serial_ = 0;
};

}  // namespace kiln::onnx
