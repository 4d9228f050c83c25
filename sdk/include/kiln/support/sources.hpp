#pragma once

// The one rule that nothing which a run reads is written over.

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace kiln {

/// Equal for two paths that lead to one file, through any links, whether or not the file exists yet.
std::string file_identity(const std::filesystem::path& path);

/// The files that a run reads.
class Sources {
 public:
  /// Notes a file, which need not exist.
  void add(const std::filesystem::path& path);

  /// The source that writing a file or a whole folder would replace, if there is one.
  std::optional<std::filesystem::path> replaced_by(const std::filesystem::path& destination) const;
  /// Throws, with the status Invalid, if there is one. `writer` is the subject of the message, as in "`--report`".
  void require_spared(const std::filesystem::path& destination, const std::string& writer) const;

 private:
  std::map<std::string, std::filesystem::path> by_identity_;
};

}  // namespace kiln
