#include "bind.hpp"

#include <algorithm>
#include <format>
#include <set>

#include <kiln/parallel.hpp>
#include <kiln/support/streaming.hpp>

#include "lost_state.hpp"

namespace kiln::load_checkpoint {
namespace {

/// Names a key that would be dropped, though it looks like a missing weight under another name.
std::optional<std::string> likely_rename(const Model& model, const Reading& reading) {
  std::map<std::pair<std::string, std::vector<std::int64_t>>, std::string> missing;
  for (const auto& name : reading.missing)
    missing.try_emplace({leaf_name(name), model.weight(name).value.sizes().vec()}, name);
  const std::set<std::string> unexpected(reading.unexpected.begin(), reading.unexpected.end());
  for (const auto& [own, stored] : reading.spellings) {
    const auto* tensor = reading.stored.at(own)->as<at::Tensor>();
    if (!tensor || !unexpected.contains(stored)) continue;
    if (const auto twin = missing.find({leaf_name(own), tensor->sizes().vec()}); twin != missing.end())
      return std::format("`{}` may be the model's `{}`", stored, twin->second);
  }
  return std::nullopt;
}

std::string hint_for(const Reading& reading, const Names& attached, const std::optional<std::string>& renamed) {
  if (reading.has_placeholders)
    return "empty tensors are placeholders, as in a ZeRO-3 shard: gather the weights with zero_to_fp32.py";
  if (!reading.mis_shaped.empty()) return "capture the architecture that this checkpoint was trained with";
  if (std::ranges::any_of(reading.unexpected,
                          [](const auto& key) { return key.find("parametrizations.") != std::string::npos; })) {
    return "a parametrization is Python code: remove it before saving the checkpoint, or capture the model with it";
  }
  if (std::ranges::any_of(reading.unexpected, [](const auto& key) { return leaf_name(key) == "zero_point"; }) &&
      std::ranges::any_of(reading.unexpected,
                          [](const auto& key) { return key.find("_packed_params") != std::string::npos; }))
    return "this is the state of a converted int8 model: give the checkpoint from before `convert`, or export that "
           "model itself";
  if (!attached.empty()) {
    return std::format(
        "a layer that is loaded would lose {}: merge any adapter or scale into the weights before saving them, or "
        "capture the matching architecture; list in `ignore` only what the outputs do not depend on",
        list_names(attached, 3));
  }
  if (renamed) return *renamed + ": if so, map it with `rename`, and if not, list it in `ignore`";
  // `strict = false` would publish the model file's values for these, which are often random.
  if (!reading.missing.empty()) return "map keys with `rename`, or capture the matching architecture";
  return "map keys with `rename`, capture the matching architecture, or allow the difference with `strict = false`";
}

at::Tensor converted(const at::Tensor& stored, const Weight& weight) {
  const auto value = stored.view(weight.value.sizes());
  const auto dtype = weight.value.scalar_type();
  const bool may_lose =
      (value.is_complex() && !at::isComplexType(dtype)) || at::isIntegralType(dtype, /*includeBool=*/true);
  if (may_lose && value.scalar_type() != dtype && !value.to(dtype).to(value.scalar_type()).equal(value)) {
    throw Error(std::format("`{}` is {} in the checkpoint, with values that the model's {} cannot hold", weight.name,
                            dtype_name(value.scalar_type()), dtype_name(dtype)));
  }
  return value;
}

/// Even where the other keys fit, the float model would not compute what was trained.
void refuse_lost_observers(const Model& model, const Reading& reading) {
  const auto is_observer = [](const std::string& key) {
    return key.find("activation_post_process") != std::string::npos || key.find("fake_quant") != std::string::npos;
  };
  const auto found = std::ranges::find_if(reading.unexpected, is_observer);
  if (found == reading.unexpected.end() || std::ranges::any_of(model.weights(), is_observer, &Weight::name)) return;
  throw Error(std::format("the checkpoint is from quantization-aware training, as `{}` shows, and the model was not "
                          "prepared for that",
                          *found),
              "capture the model after the same fusing and `prepare_qat` as in training; each checkpoint then becomes "
              "int8 with no `quantize` stage");
}

}  // namespace

void judge(const Model& model, const Reading& reading, bool is_strict, const Context& context) {
  refuse_lost_observers(model, reading);
  const auto attached = attached_keys(model, reading);
  const auto renamed = likely_rename(model, reading);
  Names problems;
  if (!reading.missing.empty()) problems.push_back("missing from the checkpoint: " + list_names(reading.missing));
  if (!reading.unexpected.empty())
    problems.push_back("unexpected in the checkpoint: " + list_names(reading.unexpected));
  if (!is_strict && reading.mis_shaped.empty() && attached.empty() && !renamed) {
    for (const auto& problem : std::exchange(problems, {})) context.warn(problem);
  }
  constexpr std::size_t most_shown = 8;
  for (const auto& shapes : reading.mis_shaped | std::views::take(most_shown))
    problems.push_back("wrong shape: " + shapes);
  if (reading.mis_shaped.size() > most_shown)
    problems.push_back(std::format("wrong shape: {} more", reading.mis_shaped.size() - most_shown));
  if (!problems.empty())
    throw Error("the checkpoint does not fit the model:\n    " + join(problems, "\n    "),
                hint_for(reading, attached, renamed));
  if (!reading.ignored.empty())
    context.info("ignored, as outside the prefix or in `ignore`: " + list_names(reading.ignored));
}

void bind_weights(Model& model, const Reading& reading) {
  auto weights = model.weights();
  std::map<std::string, std::pair<std::string, at::Tensor>> by_tie;
  for (const auto& weight : weights) {
    const auto recipe = reading.recipes.find(weight.name);
    if (recipe == reading.recipes.end()) continue;
    const auto stored = follow(recipe->second, reading.stored);
    const auto value = set_aside(laid_out_like(converted(stored, weight), weight.value));
    release_pages(stored);
    const auto& [first_name, first_value] = by_tie.try_emplace(weight.tie, weight.name, value).first->second;
    if (identity_of(value) != identity_of(first_value) && !same_bits(value, first_value)) {
      throw Error(
          std::format("`{}` and `{}` are tied in the model, but differ in the checkpoint", first_name, weight.name),
          "capture the model with them untied");
    }
    for (const auto& compared : {value, first_value}) release_pages(compared);
  }
  for (auto& weight : weights) {
    if (const auto found = by_tie.find(weight.tie); found != by_tie.end()) weight.value = found->second.second;
  }
  model.replace_weights(std::move(weights));
}

Names mark_absent_buffers(Model& model, const Reading& reading) {
  auto absent = binding::missing_buffers(model, reading);
  const std::set<std::string> is_absent(absent.begin(), absent.end());
  auto weights = model.weights();
  for (auto& weight : weights) {
    if (!is_absent.contains(weight.name)) continue;
    // Old checkpoints lack the batch counter, though it is persistent.
    weight.is_persistent = model.knows_persistence() || weight.name.ends_with("num_batches_tracked");
  }
  model.replace_weights(std::move(weights));
  return absent;
}

void require_usable(const Model& model, const Model& original) {
  Names without_data;
  Names not_finite;
  std::vector<std::uint8_t> is_finite(model.weights().size());
  for_each_in_parallel(is_finite.size(), [&](std::size_t i) {
    const Weight& weight = model.weights()[i];
    is_finite[i] = weight.value.is_meta() || !weight.is_first_of_tie() || all_finite(weight.value);
    release_pages(weight.value);
  });
  for (std::size_t i = 0; i < is_finite.size(); ++i) {
    const Weight& weight = model.weights()[i];
    if (weight.value.is_meta()) without_data.push_back(weight.name);
    if (is_finite[i]) continue;
    // A mask may hold -inf. It is on purpose if the model file has it too, unless it is just this weight that is in
    // doubt.
    const auto& own = original.weight(weight.name).value;
    const bool has_second_opinion =
        !own.is_meta() && (!binding::is_required(weight) || identity_of(own) != identity_of(weight.value));
    if (!has_second_opinion || !(weight.value.isfinite() | (weight.value == own)).all().item<bool>())
      not_finite.push_back(weight.name);
  }
  if (!without_data.empty()) {
    throw Error("the model file was captured without data for " + list_names(without_data),
                "give a `checkpoint` that has them, or capture the model with real tensors");
  }
  if (!not_finite.empty()) {
    throw Error("these weights are not finite, having NaN or infinity: " + list_names(not_finite),
                "training may have diverged, or the values overflow the model's type: export an earlier checkpoint");
  }
}

}  // namespace kiln::load_checkpoint
