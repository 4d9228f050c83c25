#include "checkpoint.hpp"

#include <algorithm>
#include <format>

#include "bind.hpp"
#include "lost_state.hpp"

namespace kiln::load_checkpoint {
namespace {

namespace fs = std::filesystem;

/// A base model lacks the head that its adapter brings, or has one of another size.
void excuse(const std::set<std::string>& supplied, Reading& reading) {
  std::erase_if(reading.missing, [&](const std::string& name) { return supplied.contains(name); });
  for (const auto& name : supplied) {
    const auto is_about_it = [&](const std::string& sentence) { return sentence.starts_with("`" + name + "`"); };
    if (std::erase_if(reading.mis_shaped, is_about_it) > 0) reading.recipes.erase(name);
  }
}

/// The model's library would pass these keys over too.
void pass_over(const Names& globs, Reading& reading) {
  const auto is_read = [&](const std::string& key) {
    return std::ranges::none_of(globs, [&](const auto& glob) { return matches_glob(glob, key); });
  };
  const auto unread = std::ranges::stable_partition(reading.unexpected, is_read);
  reading.ignored.insert(reading.ignored.end(), unread.begin(), unread.end());
  reading.unexpected.erase(unread.begin(), unread.end());
}

}  // namespace

NamedTensors weights_in_subfolders(const fs::path& folder, const binding::LoadingRules& rules, const FileOpener& open) {
  NamedTensors weights;
  for (const auto& layer : rules.subfolders) {
    const auto subfolder = file_within(folder, layer);
    if (open.exists(subfolder / "model.safetensors") || open.exists(subfolder / "pytorch_model.bin"))
      std::ranges::move(tensors_in(read_data(subfolder, open), layer), std::back_inserter(weights));
  }
  return weights;
}

Checkpoint::Checkpoint(fs::path path, const Model& model, const binding::LoadingRules& rules,
                       const Directions& directions, const Context& context)
    : path_(std::move(path)) {
  const auto open = context.files();
  const auto file = weights_file(path_, open);
  if (is_distributed_index(file)) distributed_.emplace(file, open);
  content_ = distributed_ ? distributed_->outline() : read_data(path_, open);
  if (places::is_folder(path_)) refuse_passed_over_files(path_);
  if (!distributed_ && directions.renames.empty())
    converted_ = binding::in_module_layout(content_, path_, model, rules);
  if (converted_) context.info("converted the checkpoint from the layout in which the model's library saves it");

  find_weights(model, rules, directions);
  if (places::is_folder(path_)) add_subfolders(model, rules, open);
  judge(model, reading_, directions.is_strict, context);
  if (overlay_) judge(model, *overlay_, directions.is_strict, context);
  read_pieces(reading_);
  if (overlay_) read_pieces(*overlay_);

  const auto header = distributed_ ? Metadata() : read_header(open(file));
  refuse_lost_scales(in_model_layout(), header, model, reading_, directions.unwanted);
  refuse_lost_adapter(in_model_layout(), model, reading_, directions.unwanted);
  if (directions.will_be_proven) return;
  require_same_extra_state(reading_, rules, directions.unwanted);
  require_plain_versions(reading_, rules);
}

void Checkpoint::find_weights(const Model& model, const binding::LoadingRules& rules, const Directions& directions) {
  binding::Search search{.renames = directions.renames, .unwanted = directions.unwanted, .forms = directions.forms};
  if (directions.overlay) {
    const auto text = [&](std::string_view name) {
      const auto* value = find(*directions.overlay, name);
      return value ? std::optional(to_text(*value)) : std::nullopt;
    };
    search.key = text("key");
    search.prefix = text("prefix");
    search.is_partial = true;
    overlay_ = binding::find_reading(in_model_layout(), model, search);
    overlay_->missing.clear();
    search.taken = &*overlay_;
  }
  search.key = directions.key;
  search.prefix = directions.prefix;
  search.is_partial = !directions.is_strict;
  reading_ = binding::find_reading(in_model_layout(), model, search);
  binding::apply_rules(model, rules, reading_);
  excuse(directions.supplied, reading_);
  pass_over(rules.unread, reading_);
  if (!directions.key && !directions.prefix && !overlay_)
    refuse_passed_over_average(in_model_layout(), model, reading_, directions.unwanted);
}

void Checkpoint::add_subfolders(const Model& model, const binding::LoadingRules& rules, const FileOpener& open) {
  for (const auto& [name, tensor] : weights_in_subfolders(path_, rules, open)) {
    reading_.stored[name] = &from_subfolders_.emplace_back(tensor);
    reading_.spellings[name] = name;
    std::erase(reading_.missing, name);
    const Weight* weight = model.find_weight(name);
    if (!weight) {
      reading_.unexpected.push_back(name);
    } else if (weight->value.sizes() != tensor.sizes()) {
      reading_.mis_shaped.push_back(std::format("`{}` is {} in the checkpoint and {} in the model", name,
                                                format_shape(tensor.sizes()), format_shape(weight->value.sizes())));
    } else {
      reading_.recipes[name] = {{name}};
    }
  }
}

void Checkpoint::read_pieces(const Reading& reading) {
  if (!distributed_) return;
  for (const auto& [name, recipe] : reading.recipes) {
    for (const auto& key : recipe.keys) distributed_->read(*reading.stored.at(key));
  }
  for (const auto& [key, state] : reading.extra_state) distributed_->read(*state);
}

const Datum& Checkpoint::entry(const std::string& key, std::string_view owner) {
  const Datum& found = content_.at(key, owner);
  if (distributed_) distributed_->read(found);
  return found;
}

Datum Checkpoint::content() const { return distributed_ ? distributed_->what_was_read() : content_; }

}  // namespace kiln::load_checkpoint
