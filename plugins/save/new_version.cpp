#include "new_version.hpp"

#include <algorithm>

#include <kiln/support/folders.hpp>

namespace kiln::save {

namespace fs = std::filesystem;

NewVersion::NewVersion(const Destination& destination, const Context& context, Staging& staging)
    : destination_(destination),
      context_(context),
      staging_(staging),
      is_new_(!versions_.latest || !holds_same_files(versions_.latest->parent_path(), staging.folder())),
      number_(is_new_ ? free_number() : versions_.latest_number) {}

fs::path NewVersion::publish(const Settings& settings) {
  claim(settings);
  // A server needs them with the first version, and those of the one before suit that until the new one is there.
  Settings changed;
  for (const auto& [name, text] : settings) {
    if (!places::exists(model_folder_ / name)) {
      put(model_folder_ / name, text);
    } else if (map_file(model_folder_ / name).view != text) {
      changed[name] = text;
    }
  }
  if (is_new_ && is_remote_) upload();
  if (is_new_ && !is_remote_) move_in();
  for (const auto& [name, text] : changed) put(model_folder_ / name, text);

  if (!is_new_) context_.info(display(versions_.latest.value()) + " has the same bytes, so there is no new version");
  depend_on_absence_of(is_new_ ? number_ + 1 : versions_.next);
  return is_new_ ? folder_of(number_) : versions_.latest.value().parent_path();
}

/// In a store, a run that has lost its turn may still be uploading. It does no harm to a number if it has only one file
/// to put there, since the store lets only one run create that.
std::uint64_t NewVersion::free_number() const {
  if (!is_remote_ || ledger_.versions.empty()) return versions_.next;
  const auto& [last, files] = *ledger_.versions.rbegin();
  const bool is_shared = files.size() == 1 && files_in(staging_.folder()).size() == 1;
  return std::max(versions_.next, is_shared ? last : last + 1);
}

/// The ledger comes first, so that whatever a crash leaves is known to be kiln's.
void NewVersion::claim(const Settings& settings) {
  const auto before = ledger_.versions;
  const auto highest = before.empty() ? 0 : before.rbegin()->first;
  std::erase_if(ledger_.versions, [&](const auto& entry) {
    return !versions_.numbers.contains(entry.first) && (is_new_ || entry.first != highest);
  });
  if (is_new_) {
    auto& files = ledger_.versions[number_] = {};
    for (const auto& file : files_in(staging_.folder())) files[file] = final_hash(staging_.folder() / file);
  }
  for (const auto& [name, text] : settings) ledger_.settings.insert(text_hash(text));
  put(Ledger::path_for(model_folder_), ledger_.text());

  if (!is_remote_ || highest <= versions_.latest_number) return;
  for (const auto& [name, hash] : before.at(highest)) places::discard_uploads(folder_of(highest) / name);
}

void NewVersion::put(const fs::path& file, const std::string& text) const {
  Staging scratch(destination_.staged_as(destination_.path));
  context_.notify(event::StagingOpened{scratch.folder()});
  write_file(scratch.folder() / "text", text);
  if (!is_remote_) fs::create_directories(file.parent_path());
  scratch.publish_file(scratch.folder() / "text", file);
}

void NewVersion::move_in() {
  if (versions_.latest) inherit_permissions(*versions_.latest, staging_.folder());
  staging_.publish_as_folder(destination_.staged_as(destination_.path) / std::to_string(number_));
}

void NewVersion::upload() const {
  const auto files = in_order_of_upload(staging_.folder(), destination_.path.filename());
  std::vector<fs::path> side_files;
  bool may_be_visible = false;
  const auto confirm = [&] {
    require_turn();
    context_.require_unchanged_sources();
    may_be_visible = true;
  };
  try {
    for (const auto& file : files) {
      const auto object = folder_of(number_) / file;
      context_.notify(event::StagingOpened{object});
      places::upload(staging_.folder() / file, object, "",
                     file == files.back() ? std::function<void()>(confirm) : nullptr);
      side_files.push_back(object);
    }
  } catch (const Error&) {
    // Once the last request has been sent, the main file may appear even though no answer came.
    if (may_be_visible) throw;
    for (const auto& object : side_files) places::remove(object);
    throw;
  }
}

/// Throws if a later run has claimed a version, or an earlier one has finished that which this one was not compared
/// with.
void NewVersion::require_turn() const {
  const auto ledger = Ledger::path_for(model_folder_);
  const bool holds_ledger = change_stamp(ledger) == places::identity(ledger);
  for (const auto number : versions_.numbers) {
    if (number > versions_.latest_number) places::forget(folder_of(number));
  }
  if (number_ - 1 > versions_.latest_number) places::forget(folder_of(number_ - 1));
  if (!holds_ledger || Versions(destination_.path).latest != versions_.latest) throw overtaken(display(model_folder_));
}

/// A later version, from other options, would be served in this one's place. In a store, it may have left the next
/// number to a run that never finished.
void NewVersion::depend_on_absence_of(std::uint64_t number) const {
  context_.files().exists(is_remote_ ? folder_of(number) : folder_of(number) / destination_.path.filename());
}

}  // namespace kiln::save
