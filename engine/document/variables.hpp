#pragma once

#include <filesystem>
#include <map>

#include "document/document.hpp"
#include "document/glob.hpp"

namespace kiln {

/// What `${name}` stands for: `[vars]` with `--set` applied, the environment, and one job's values of `[matrix]`.
class Variables {
 public:
  Variables(const Setting& document, const Names& assignments, std::filesystem::path folder, Diagnostics& diagnostics);

  void set_matrix(std::vector<Setting> values) { matrix_ = std::move(values); }

  /// Replaces each `${name}` in a value.
  void substitute(Setting& setting);
  /// The same in all of a document but `[vars]` and `[matrix]`. Every variable is checked, used or not.
  void substitute_document(Setting& document);

  /// The paths that a `{ glob = "..." }` matches, in the order of a `pick`. If there is none, that is reported.
  std::vector<Setting> matches(const Setting& table, const std::string& rule = "");

  /// The paths that `pick = "newest"` has chosen so far.
  const Names& newest() const { return newest_; }
  const std::vector<Pick>& picks() const { return picks_; }

 private:
  enum class State : std::uint8_t { Raw, Resolving, Resolved };
  struct Variable {
    Setting value;
    State state = State::Raw;
  };

  void assign(const std::string& assignment);
  Names names() const;
  Setting fault(Span span, std::string message, std::string hint);
  Setting typed_like(const Setting& declared, const std::string& text);
  Setting lookup(const std::string& name, Span span);
  Setting resolve(const std::string& name, Span span);
  Setting matrix_value(const std::string& name, Span span);
  Setting picked(const Setting& table);
  Setting last_of(std::vector<Setting> paths, const Setting& count);
  Setting interpolate(std::string_view rest, Span span);

  std::filesystem::path folder_;
  Diagnostics& diagnostics_;
  std::map<std::string, Variable> variables_;
  std::vector<Setting> matrix_;
  Names newest_;
  std::vector<Pick> picks_;
  std::size_t open_lookups_ = 0;
  std::size_t substituted_bytes_ = 0;
};

}  // namespace kiln
