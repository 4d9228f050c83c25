#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <kiln/support/json.hpp>
#include <kiln/support/mapped_file.hpp>
#include <kiln/support/text.hpp>

namespace kiln {

/// A place in the pipeline file, counted from 1 in characters. Line 0 is the command line.
struct Span {
  std::size_t line = 0;
  std::size_t column = 0;
  std::size_t length = 0;

  auto operator<=>(const Span&) const = default;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Span, line, column, length)
};

/// Gathers every mistake in a pipeline, to report them all at once.
class Diagnostics {
 public:
  Diagnostics() = default;
  Diagnostics(std::string file_name, std::string_view text);

  /// Throws once there are too many to go on.
  void add(Span span, std::string message, std::string hint = {});
  std::size_t count() const { return mistakes_.size(); }

  /// Throws an Error that shows each mistake under its line, if there is any.
  void throw_if_any();

 private:
  struct Mistake {
    Span span;
    std::string message;
    std::string hint;

    bool operator==(const Mistake&) const = default;
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Mistake, span, message, hint)
  };

  friend void to_json(Json& json, const Diagnostics& diagnostics);
  friend void from_json(const Json& json, Diagnostics& diagnostics);

  std::string render(const Mistake& mistake, const Names& lines) const;

  std::string file_name_;
  Bytes text_;  ///< Shared by the jobs of a sweep.
  std::vector<Mistake> mistakes_;
};

}  // namespace kiln
