#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <kiln/json.hpp>
#include <kiln/text.hpp>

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
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Diagnostics, file_name_, lines_, mistakes_)

  std::string render(const Mistake& mistake) const;

  std::string file_name_;
  Names lines_;
  std::vector<Mistake> mistakes_;
};

}  // namespace kiln
