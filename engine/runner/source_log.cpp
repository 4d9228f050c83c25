#include "runner/source_log.hpp"

#include <kiln/support/text.hpp>

namespace kiln {

Bytes SourceLog::open(const std::filesystem::path& path) {
  // What is downloaded is the object as the job first saw it.
  const auto stamp = places::is_remote(path) ? places::identity(path) : change_stamp(path);
  auto bytes = map_file(path);
  if (stamps_.emplace(path, stamp).second) {
    observer_.notify(event::SourceOpened{display(path), stamp});
    hashes_[path] = std::async(std::launch::async, [path, stamp, known = known_[path]] {
      return known.first == stamp ? known.second : content_hash(path);
    });
    unreported_.push_back(path);
  }
  lately_opened_.insert(path);
  return bytes;
}

bool SourceLog::exists(const std::filesystem::path& path) {
  const bool is_there = places::exists(path);
  if (!is_there) observer_.notify(event::SourceAbsent{display(path)});
  return is_there;
}

void SourceLog::report_hashes() {
  lately_opened_.clear();
  for (const auto& path : std::exchange(unreported_, {})) {
    hashes_.at(path).wait();
    require_unchanged(path);
    observer_.notify(event::SourceRead{display(path), hash_of(path)});
  }
}

void SourceLog::require_unchanged() {
  report_hashes();
  for (const auto& [path, stamp] : stamps_) require_unchanged(path);
}

void SourceLog::require_unchanged(const std::filesystem::path& source) const {
  if (change_stamp(source) != stamps_.at(source)) throw source_changed(display(source));
}

}  // namespace kiln
