#include "predecessor.hpp"

#include <algorithm>
#include <format>
#include <map>

#include <kiln/support/folders.hpp>

#include "ledger.hpp"
#include "versions.hpp"

namespace kiln::save {
namespace {

namespace fs = std::filesystem;

VerificationError unreadable(const fs::path& path, const std::string& cause) {
  return VerificationError(
      std::format("the new artifact cannot be compared with {}, which it would succeed: {}", display(path), cause),
      "restore that, move it away, or publish once without `max_regression`; if only its batch is fixed, give "
      "`evaluate` that `batch_size`");
}

/// A file of weights is run in the model's architecture.
Model with_stored_weights(Model model, const NamedTensors& tensors) {
  std::map<std::string, at::Tensor> stored(tensors.begin(), tensors.end());
  for (const auto& [name, tensor] : tensors) {
    if (!name.ends_with("_orig")) continue;
    const auto plain = name.substr(0, name.rfind('_'));
    if (stored.contains(plain + "_mask")) stored.emplace(plain, tensor * stored.at(plain + "_mask"));
  }
  std::map<std::string, bool> is_loaded;
  for (const auto& weight : std::vector(model.weights())) {
    if (!weight.is_persistent) continue;
    is_loaded[weight.tie] |= stored.contains(weight.name);
    if (!stored.contains(weight.name)) continue;
    model.edit(weight.name, &Weight::fold_mask);
    model.set(weight.name, stored.at(weight.name));
  }
  for (const auto& [name, is_there] : is_loaded) {
    if (!is_there) throw Error(std::format("it lacks `{}`", name));
  }
  return model;
}

}  // namespace

fs::path Published::on_disk() {
  const auto& main = path_.value();
  if (!places::is_remote(main)) return main;
  if (copy_) return copy_->folder() / main.filename();
  copy_.emplace(main, Staging::IfHeld::Wait);
  context_.notify(event::StagingOpened{copy_->folder()});
  const auto copy = copy_->folder() / main.filename();
  if (places::is_file(main)) places::download(main, copy);
  for (const auto& name : files_to_copy(copy)) {
    if (name != main.filename()) places::download(main.parent_path() / name, copy_->folder() / name);
  }
  return copy;
}

Names Published::files_to_copy(const fs::path& main_copy) const {
  const auto folder = path_.value().parent_path();
  if (destination_.is_versioned) {
    const auto files = files_in(folder);
    return {files.begin(), files.end()};
  }
  // Its side files are those that the new one has too, or that it names.
  const auto main = map_file(main_copy);
  Names names;
  for (const auto& file : places::entries(folder)) {
    const std::string name = file.filename();
    const bool is_named =
        name.starts_with(main_copy.filename().string() + ".") && main.view.find(name) != std::string_view::npos;
    if (is_named || fs::exists(staging_.folder() / name)) names.push_back(name);
  }
  return names;
}

/// What is there under another name, or is no artifact, may still be what a server is using.
void Published::refuse_strangers() const {
  const auto& path = destination_.path;
  if (!path_ && fs::is_symlink(path)) throw unreadable(path, "it is a link that leads nowhere");
  if (path_ && !destination_.is_versioned) return;
  const Versions versions(path);
  if (!destination_.is_versioned) {
    const bool has_versions = versions.latest && places::exists(Ledger::path_for(path.parent_path()));
    if (has_versions) throw unreadable(*versions.latest, "it is a version, and `versioned` is off now");
    return;
  }
  if (!path_ && is_artifact(path)) throw unreadable(path, "it is no version, and `versioned` is on now");
  const auto unfinished = places::is_remote(path) ? Ledger::read(path.parent_path(), context_) : Ledger();
  for (const auto number : versions.numbers) {
    const auto version = path.parent_path() / std::to_string(number);
    if ((path_ && number <= versions.latest_number) || places::entries(version).empty()) continue;
    const auto lacks = [&](const auto& entry) { return !places::exists(version / entry.first); };
    if (!unfinished.versions.contains(number) || std::ranges::none_of(unfinished.versions.at(number), lacks))
      throw unreadable(version, "it has no " + path.filename().string());
  }
}

std::optional<Predecessor> Published::open(Context& context, const Format& format, const SaveOptions& options) {
  refuse_strangers();
  if (!path_) return std::nullopt;
  const auto file = on_disk();
  const auto guarded = [path = *path_](const auto& step) {
    try {
      return step();
    } catch (const std::exception& error) {
      throw unreadable(path, explain(error));
    }
  };
  const std::shared_ptr<const Artifact> artifact = guarded([&] { return format.reopen(context, options, file); });
  std::optional<Model> model;
  if (!format.runs()) model = guarded([&] { return with_stored_weights(context.model(), artifact->weights()); });
  const auto run = [guarded, artifact, model, &context](const Example& example) {
    const auto arguments = context.model().arguments(example);
    return guarded([&] { return model ? model->call(example.entry, arguments) : artifact->run(arguments); });
  };
  return Predecessor{display(*path_), run};
}

}  // namespace kiln::save
