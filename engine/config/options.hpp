#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <kiln/stage/declaration.hpp>

#include "document/document.hpp"
#include "document/secrets.hpp"

namespace kiln {

std::string describe_type(OptionType type);
/// "from 0 to 1", or nothing.
std::string describe_range(const Option& option);

/// Checks settings against declared options. The engine declares its own keys as stages do theirs.
class OptionReader {
 public:
  OptionReader(std::filesystem::path folder, Diagnostics& diagnostics, Secrets& secrets)
      : folder_(std::move(folder)), diagnostics_(diagnostics), secrets_(secrets) {}

  Diagnostics& diagnostics() const { return diagnostics_; }

  /// Assigns the options that a table sets. Returns their values, or nothing if any is missing or invalid.
  /// `owner` names the table in messages, and `other_keys` are those that the caller reads itself.
  std::optional<Literal::Table> read(const Setting& table, const Declaration& declaration, const std::string& owner,
                                     const Names& other_keys);

  /// The tables under a key that is written `[[key]]`.
  std::vector<const Setting*> tables(const Setting& parent, const std::string& key, const std::string& header) const;

  /// The files or folders in a list, each of which must exist.
  std::vector<std::filesystem::path> existing_paths(const Setting* list);

  /// The file that a setting names. Text from the environment may be shown as part of it.
  std::filesystem::path resolve(const Setting& setting) const;
  /// The same for a setting that may be no path at all, and so stays concealed.
  std::filesystem::path as_if_path(const Setting& setting) const { return setting.path_from(folder_); }

  /// Notes a file that is read on account of the setting at `span`, unless an earlier stage writes it.
  void add_source(const std::filesystem::path& path, Span span);
  std::vector<std::filesystem::path> sources() const;

  /// While false, as for a disabled stage, paths need not exist and claim nothing.
  void set_checks_files(bool checks) { checks_files_ = checks; }

 private:
  struct Claim {
    std::filesystem::path path;
    std::string identity;
    Option::Access access;
    Span span;
    bool is_folder = false;  ///< Whether a folder is written there, whole.
  };

  std::optional<Literal> checked(const Setting& setting, const Option& option, bool writes_folder = false);
  Literal checked_path(const Setting& setting, const Option& option, bool writes_folder);
  bool is_allowed(const Setting& setting, const Option& option) const;
  const Claim* claim_on(const std::filesystem::path& path) const;
  void claim_source(const Setting& setting);
  void claim_output(const Setting& setting, const std::filesystem::path& path, bool is_folder);

  std::filesystem::path folder_;
  Diagnostics& diagnostics_;
  Secrets& secrets_;
  std::vector<Claim> claims_;
  bool checks_files_ = true;
};

}  // namespace kiln
