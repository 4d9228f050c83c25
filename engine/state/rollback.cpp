#include "state/rollback.hpp"

#include <algorithm>
#include <format>

#include <kiln/text.hpp>

namespace kiln {
namespace {

/// A path, apart from its numbers. Fractions are scores, and say nothing of the order.
struct Numbered {
  explicit Numbered(std::string_view path) {
    constexpr std::string_view digits = "0123456789";
    while (!path.empty()) {
      auto length = std::min(path.find_first_not_of(digits), path.size());
      const bool is_fraction = length > 0 && length + 1 < path.size() && path[length] == '.' &&
                               digits.find(path[length + 1]) != std::string_view::npos;
      if (is_fraction) length = std::min(path.find_first_not_of(digits, length + 1), path.size());
      if (length > 0 && !is_fraction)
        counts.push_back(std::strtod(std::string(path.substr(0, length)).c_str(), nullptr));
      pattern += length > 0 ? '#' : path.front();
      path.remove_prefix(std::max<std::size_t>(length, 1));
    }
  }

  std::string pattern;
  std::vector<double> counts;
};

}  // namespace

Record::Progress published_progress(const std::filesystem::path& record_path) {
  try {
    return read_record(record_path).progress;
  } catch (const Error&) {
    return {};
  }
}

void refuse_rollback(const Record::Progress& published, const Record::Progress& now) {
  for (std::size_t i = 0; i < std::min(published.picked.size(), now.picked.size()); ++i) {
    const std::filesystem::path old = published.picked[i];
    const std::filesystem::path fresh = now.picked[i];
    // The steps in another folder may be those of a new training.
    const bool has_steps = published.step >= 0 && now.step >= 0 && old.parent_path() == fresh.parent_path();
    const Numbered old_name(old.native());
    const Numbered name(fresh.native());
    const bool is_earlier = has_steps && now.step != published.step
                                ? now.step < published.step
                                : name.pattern == old_name.pattern && name.counts < old_name.counts;
    if (old == fresh || !is_earlier) continue;
    throw Error(std::format("{} is the newest file, but an earlier checkpoint than {}, which is published",
                            display(fresh), display(old)),
                "to go back to it, as after starting the training again, run once with `--force`");
  }
}

}  // namespace kiln
