#include "state/rollback.hpp"

#include <algorithm>
#include <format>
#include <map>

#include <kiln/support/places.hpp>
#include <kiln/support/store.hpp>
#include <kiln/support/text.hpp>

namespace kiln {
namespace {

namespace fs = std::filesystem;

bool ends_with_step_label(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("-_=") + 1);
  return std::ranges::any_of(Names{"step", "steps", "iter", "iteration", "checkpoint", "ckpt"},
                             [&](const auto& label) { return text.ends_with(label); });
}

/// A path, apart from its numbers. Fractions are scores, and say nothing of the order.
struct Numbered {
  explicit Numbered(std::string_view path) {
    constexpr std::string_view digits = "0123456789";
    while (!path.empty()) {
      auto length = std::min(path.find_first_not_of(digits), path.size());
      const bool is_fraction = length > 0 && length + 1 < path.size() && path[length] == '.' &&
                               digits.find(path[length + 1]) != std::string_view::npos;
      if (is_fraction) length = std::min(path.find_first_not_of(digits, length + 1), path.size());
      if (length > 0 && !is_fraction) {
        counts.push_back(std::strtod(std::string(path.substr(0, length)).c_str(), nullptr));
        if (!step && ends_with_step_label(pattern)) step = counts.back();
      }
      pattern += length > 0 ? '#' : path.front();
      path.remove_prefix(std::max<std::size_t>(length, 1));
    }
  }

  std::string pattern;
  std::vector<double> counts;
  std::optional<double> step;  ///< 100 for "step100-ab3f.pt".
};

bool has_earlier_name(const fs::path& fresh, const fs::path& old) {
  const Numbered name(fresh.native());
  const Numbered old_name(old.native());
  if (name.pattern == old_name.pattern) return name.counts < old_name.counts;
  // The rest of a name may be a hash or a word. Another folder may be another training.
  const auto step = Numbered(fresh.filename().native()).step;
  const auto old_step = Numbered(old.filename().native()).step;
  return fresh.parent_path() == old.parent_path() && step && old_step && *step < *old_step;
}

}  // namespace

Record::Progress published_progress(const fs::path& record_path, const Record& job) {
  if (job.progress.picked.empty()) return {};
  std::multimap<std::optional<places::Time>, fs::path, std::greater<>> newest_first;
  if (!places::is_visible(record_path.parent_path())) return {};
  for (const auto& entry : places::entries(record_path.parent_path()))
    newest_first.emplace(places::written(entry), entry);
  for (const auto& [time, path] : newest_first) {
    try {
      const auto record = read_record(path);
      if (path == record_path || (record.locks == job.locks && !record.progress.picked.empty())) return record.progress;
    } catch (const StoreError&) {
      throw;
    } catch (const Error&) {
      continue;  // A damaged record says nothing.
    }
  }
  return {};
}

void refuse_outdated_picks(const std::vector<Pick>& picks, const std::vector<fs::path>& destinations) {
  for (const auto& pick : picks) {
    const auto matches = pick.matches();
    if (matches.empty() || matches.back() == pick.chosen) continue;
    const auto appeared = places::written(pick.folder / places::located(matches.back())).value_or(places::Time());
    for (const auto& destination : destinations) {
      // A store may give times in whole seconds.
      if (places::written(destination) < std::chrono::floor<std::chrono::seconds>(appeared)) continue;
      throw Error(std::format("{} has come since this run picked {}, and another run may have published it",
                              matches.back(), pick.chosen),
                  "try again", Status::TryLater);
    }
  }
}

void refuse_rollback(const Record::Progress& published, const Record::Progress& now) {
  for (std::size_t i = 0; i < std::min(published.picked.size(), now.picked.size()); ++i) {
    const fs::path old = published.picked[i];
    const fs::path fresh = now.picked[i];
    // The steps in another folder may be those of a new training.
    const bool has_steps = published.step >= 0 && now.step >= 0 && old.parent_path() == fresh.parent_path();
    const bool is_earlier =
        has_steps && now.step != published.step ? now.step < published.step : has_earlier_name(fresh, old);
    if (old == fresh || !is_earlier) continue;
    throw Error(std::format("{} is the newest file, but an earlier checkpoint than {}, which is published",
                            display(fresh), display(old)),
                "to go back to it, as after starting the training again, run once with `--force`");
  }
}

}  // namespace kiln
