#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/support/literal.hpp>

#include "document/diagnostics.hpp"

namespace kiln {

/// A value in the pipeline file, with its place.
struct Setting {
  enum class Kind : std::uint8_t { Scalar, List, Table, Faulty };  ///< A faulty one has been reported already.

  Kind kind = Kind::Scalar;
  Literal scalar;
  std::vector<Setting> members;  ///< In the order of the file.
  std::string key;
  Span key_span;
  Span span;
  bool is_from_command_line = false;  ///< Its text begins with a `--set` value.
  std::string concealed;              ///< Its text with each `${env.NAME}` left in. Empty if it has none.

  const Setting* find(std::string_view name) const;
  Literal literal() const;
  /// Its text as a path. That starts at the pipeline's folder or, if it begins with a `--set` value, at the working
  /// one.
  std::filesystem::path path_from(const std::filesystem::path& pipeline_folder) const;
  bool has_fault() const;
  /// About the memory that a copy takes.
  std::size_t bytes() const;
  std::size_t depth() const;
  /// "an integer", "a table"
  std::string type_name() const;

  template <class T>
  const T* as() const {
    return kind == Kind::Scalar ? scalar.as<T>() : nullptr;
  }
};

/// Parses TOML, or throws with the place of the syntax error.
Setting parse_document(std::string_view text, Diagnostics& diagnostics);

/// One TOML value, if the text is one.
std::optional<Setting> parse_value(const std::string& text);

}  // namespace kiln
