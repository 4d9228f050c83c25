#include "state/recorder.hpp"

#include <algorithm>
#include <map>

#include <kiln/support/mapped_file.hpp>
#include <kiln/support/text.hpp>

#include "state/rollback.hpp"

namespace kiln {

void Recorder::notify(const Event& event) {
  const auto whole = [](const std::string& path) { return places::full_name(path); };
  std::visit(
      Overloaded{
          [&](const event::StageStarted& stage) { stage_ = stage; },
          [&](const event::Message& message) {
            if (message.level == Level::Warning) record_.warnings.push_back({stage_, message.text});
          },
          [&](const event::Metric& metric) {
            if (const auto* step = metric.value.as<std::int64_t>(); step && metric.name == "training_step")
              record_.progress.step = *step;
          },
          [&](const event::Failed& failure) { is_refused_ |= failure.status == Status::Unverified; },
          [&](const event::StagingOpened&) { refuse_rollback(published_, record_.progress); },
          [&](const event::SourceRead& source) { record_.sources.push_back({whole(source.path), source.hash}); },
          [&](const event::SourceAbsent& source) { record_.sources.push_back({whole(source.path)}); },
          [&](const event::AgeLimited& limit) { record_.age_limits.push_back({whole(limit.path), limit.seconds}); },
          [&](const event::ArtifactPublished& artifact) {
            auto& result = record_.artifacts.emplace_back(stage_.target, artifact).result;
            result.path = whole(result.path);
            std::ranges::transform(result.side_files, result.side_files.begin(), whole);
          },
          [](const auto&) {},
      },
      event);
  next_.notify(event);
}

std::optional<Record> Recorder::finish(const std::vector<std::filesystem::path>& read,
                                       std::vector<std::filesystem::path> written) {
  const auto never = [&](const std::string& why) {
    next_.notify(event::Message{Level::Debug, "this job is never up to date, since " + why});
    return std::nullopt;
  };
  if (record_.artifacts.empty()) return never("it publishes nothing");
  for (const auto& path : read) {
    const auto is_inside = [&](const Record::File& source) {
      return places::located(source.path).native().starts_with((path / "").native());
    };
    if (places::is_folder(path) && std::ranges::none_of(record_.sources, is_inside))
      return never("a stage reads " + display(path) + " without the context");
  }
  std::map<std::filesystem::path, std::string> hashes;
  for (const auto& [target, result] : record_.artifacts) {
    hashes[result.path] = result.hash;
    written.insert(written.end(), result.side_files.begin(), result.side_files.end());
  }
  for (const auto& path : written) hashes.try_emplace(places::full_name(path));
  for (const auto& [path, hash] : hashes)
    record_.outputs.push_back({path, hash.empty() && places::is_file(path) ? final_hash(path) : hash});
  return record_;
}

}  // namespace kiln
