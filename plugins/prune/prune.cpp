#include <algorithm>
#include <format>
#include <random>
#include <set>

#include <ATen/CPUGeneratorImpl.h>

#include <kiln/compression.hpp>
#include <kiln/kiln.hpp>
#include <kiln/model/reparametrization.hpp>
#include <kiln/parallel.hpp>

#include "coupled.hpp"
#include "selection.hpp"

namespace kiln::prune {
namespace {

at::Tensor mask_of(const Weight& weight) {
  return weight.mask.defined() ? weight.mask : at::ones({}, at::kBool).expand(weight.value.sizes());
}

/// Each weight, and each round of pruning it, draws its own numbers, whatever else is pruned.
at::Generator generator_for(const Weight& weight, std::uint64_t seed) {
  std::vector<std::uint64_t> entropy(weight.name.begin(), weight.name.end());
  const std::uint64_t kept = weight.mask.defined() ? weight.mask.sum().item<std::int64_t>() : 0;
  entropy.insert(entropy.end(), {seed, seed >> 32U, kept});
  std::seed_seq sequence(entropy.begin(), entropy.end());
  return at::detail::createCPUGenerator(std::mt19937_64(sequence)());
}

class Prune final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Mask the least important weights, as torch.nn.utils.prune does.")
        .effect(Effect::Approximates)
        .needs("model")
        .provides("masks");
    stage.option("pruning_fn", function_name_, "How weights are ranked.")
        .required()
        .choices(registry::names("pruning function"));
    stage.option("amount", amount_, "How much of what is left to prune: an integer is a count, a float a fraction.")
        .required()
        .range(0);
    stage.option("keys_to_prune", keys_, "The parameters of each layer to prune, as globs.");
    stage.option("layers_to_prune", layers_,
                 "The layers to prune, as globs. Without it, every layer that has the key.");
    stage.option("dim", dim_, "The dimension whose slices a structured method prunes.");
    stage.option("l_norm", l_norm_, "The order of the norm that ranks slices in ln_structured.");
    stage.option("scope", scope_, "Whether `amount` holds for each weight, or for all together.")
        .choices({"layer", "global"});
    stage.option("coupled", is_coupled_,
                 "Prune each output channel in every layer that makes or reads it, so that `shrink` can remove it.");
    stage.option("round_to", round_to_, "With `coupled`, leave each layer a multiple of this many channels.")
        .range(1, 4096);
  }

  void check(Review& review) override {
    function_ = registry::create<PruningFunction>("pruning function", function_name_);
    if (const auto* fraction = std::get_if<double>(&amount_); fraction && *fraction > 1) {
      review.error("amount", std::format("`amount` cannot be the fraction {}", to_string(Literal{*fraction})),
                   "a fraction is at most 1.0, and a count has no decimal point");
    }
    const auto expect = [&](const char* option, bool is_needed, const char* example) {
      if (review.is_set(option) == is_needed) return;
      review.error(option, std::format("`{}` {} `{}`", function_name_, is_needed ? "needs" : "does not take", option),
                   is_needed ? example : "remove it");
    };
    if (!is_coupled_) expect("dim", function_->is_structured(), "add `dim = 0` to prune output channels");
    check_coupling(review);
    expect("l_norm", function_->needs_norm(), "add `l_norm = 2` for the Euclidean norm");
    if (scope_ == "global" && function_->is_structured()) {
      review.error("scope", "slices of different layers cannot be ranked together",
                   "use an unstructured method, or `scope = \"layer\"`");
    }
    if (keys_.empty())
      review.error("keys_to_prune", "`keys_to_prune` is empty", "name a parameter, such as \"weight\"");
    if (layers_ && layers_->empty())
      review.error("layers_to_prune", "`layers_to_prune` is empty", "remove it to prune every layer");
  }

  void run(Context& context) override {
    auto model = context.model();
    auto masks = captured_reparametrizations(model);
    std::erase_if(masks, [](const auto& captured) { return captured.kind != Reparametrization::Kind::Mask; });
    absorb(model, masks);
    const auto names = is_coupled_ ? prune_coupled(model, context) : prune_each(model, context);
    context.info(std::format("pruned {}; {}", count_of(names.size(), "weight"),
                             is_coupled_ ? "a `shrink` stage removes their channels"
                                         : "zeros alone make a dense file neither smaller nor faster"));
    set_compressed(context, model, names);
  }

 private:
  void check_coupling(Review& review) {
    if (!is_coupled_) {
      if (review.is_set("round_to"))
        review.error("round_to", "`round_to` is for coupled channels", "add `coupled = true`");
      return;
    }
    if (!function_->is_structured())
      review.error("coupled", std::format("`{}` does not rank whole channels", function_name_),
                   "use \"ln_structured\"");
    if (std::exchange(dim_, std::nullopt).value_or(0) != 0)
      review.error("dim", "coupled channels are the outputs of one layer and the inputs of the next", "remove `dim`");
    if (keys_ != Names{"weight"})
      review.error("keys_to_prune", "coupled channels are pruned in each weight and bias", "remove `keys_to_prune`");
    if (review.has("quantized weights") || review.has("mixed precision"))
      review.error("coupled", "channels cannot be followed once the precision is reduced",
                   "prune before `quantize` and `amp-init`");
  }

  Names prune_each(Model& model, const Context& context) const {
    auto names = choose_weights(model, context);
    context.progress("pruning");
    for (const auto& pruned : scope_ == "global" ? pruned_together(model, names, context.seed())
                                                 : pruned_apart(model, names, context.seed())) {
      model.edit(pruned.name, [&](Weight& tied) {
        if (tied.name == pruned.name) tied = pruned;
        if (tied.name != pruned.name) tied.set_mask(pruned.mask);
      });
    }
    return names;
  }

  Names prune_coupled(Model& model, const Context& context) const {
    if (const auto computed = captured_reparametrizations(model); !computed.empty() && !layers_) {
      context.info(std::format("a weight that is computed, as `{}` is, stays whole; put `remove-reparam` first",
                               computed.front().name));
    }
    const auto chosen = choose_weights(model, context);
    const auto importance = [&](const Weight& weight, std::int64_t axis) {
      return scores_of(weight, axis, context.seed());
    };
    context.progress("following the channels");
    Names names;
    for (const auto& [name, mask] :
         coupled_masks(model, {importance, {chosen.begin(), chosen.end()}, amount_, round_to_}, context)) {
      model.edit(name, [&](Weight& tied) { tied.set_mask(mask); });
      names.push_back(name);
    }
    return names;
  }

  at::Tensor scores_of(const Weight& weight, std::int64_t axis, std::uint64_t seed) const {
    const auto values = weight.effective();
    return function_->importance(values.to(at::promote_types(values.scalar_type(), at::kFloat)),
                                 {axis, l_norm_, generator_for(weight, seed)});
  }

  bool has_key(const Weight& weight) const {
    return weight.is_parameter &&
           std::ranges::any_of(keys_, [&](const auto& key) { return matches_glob(key, leaf_name(weight.name)); });
  }

  /// The weights of the layers that a glob names or, if those have none, of the layers within them.
  Names weights_of(const Model& model, const std::string& glob) const {
    const auto matching = layers_matching(model, glob, "layers_to_prune");
    const std::set layers(matching.begin(), matching.end());
    Names own;
    Names within;
    for (const auto& weight : model.weights()) {
      if (!has_key(weight)) continue;
      if (layers.contains(parent_name(weight.name))) own.push_back(weight.name);
      if (is_within_one_of(weight.name, layers)) within.push_back(weight.name);
    }
    if (within.empty() && layers_)
      throw Error(std::format("no layer of `{}` has a parameter {}", glob, list_names(keys_)),
                  "change `keys_to_prune` or `layers_to_prune`");
    return own.empty() ? within : own;
  }

  /// One name for each tensor to prune.
  Names choose_weights(const Model& model, const Context& context) const {
    std::set<std::string> chosen;
    for (const auto& glob : layers_.value_or(Names{"*"}))
      std::ranges::copy(weights_of(model, glob), std::inserter(chosen, chosen.end()));
    require_each_key(model, chosen);

    Names names;
    Names too_flat;
    std::set<std::string> ties;
    for (const auto& weight : model.weights()) {
      if (!chosen.contains(weight.name) || !ties.insert(weight.tie).second) continue;
      const auto rank = weight.value.dim();
      (!dim_ || (rank > 1 && *dim_ >= -rank && *dim_ < rank) ? names : too_flat).push_back(weight.name);
    }
    const auto is_named = [&](const std::string& name) {
      return layers_ && std::ranges::count(*layers_, parent_name(name)) > 0 && keys_.size() == 1;
    };
    if (names.empty() || std::ranges::any_of(too_flat, is_named)) {
      throw Error(std::format("{} cannot lose slices along dimension {}", list_names(too_flat), dim_.value_or(0)),
                  "structured pruning needs that dimension, and at least two");
    }
    if (!too_flat.empty()) context.info("left whole, having no such slices: " + list_names(too_flat));
    return names;
  }

  void require_each_key(const Model& model, const std::set<std::string>& chosen) const {
    for (const auto& key : keys_) {
      if (std::ranges::any_of(chosen, [&](const auto& name) { return matches_glob(key, leaf_name(name)); })) continue;
      std::set<std::string> known;
      for (const auto& weight : model.weights()) {
        if (weight.is_parameter) known.insert(leaf_name(weight.name));
      }
      throw Error(std::format("no chosen layer has a parameter `{}`", key), suggest(key, {known.begin(), known.end()}));
    }
  }

  std::vector<Weight> pruned_apart(const Model& model, const Names& names, std::uint64_t seed) const {
    std::vector<Weight> pruned(names.size());
    const auto prune_one = [&](std::size_t i) { pruned[i] = pruned_together(model, {names[i]}, seed).front(); };
    if (function_->is_thread_safe()) {
      for_each_in_parallel(names.size(), prune_one);
    } else {
      std::ranges::for_each(std::views::iota(std::size_t{0}, names.size()), prune_one);
    }
    return pruned;
  }

  std::vector<Weight> pruned_together(const Model& model, const Names& names, std::uint64_t seed) const {
    const auto slice_dim = [&](const Weight& weight) {
      return dim_ ? c10::maybe_wrap_dim(*dim_, weight.value.dim()) : 0;
    };
    std::vector<Candidates> groups;
    for (const auto& name : names) {
      const Weight& weight = model.weight(name);
      groups.push_back({scores_of(weight, slice_dim(weight), seed),
                        dim_ ? mask_of(weight).movedim(slice_dim(weight), 0).flatten(1).any(1) : mask_of(weight)});
    }
    drop_lowest(groups, amount_, std::format("{} of {}", dim_ ? "slices" : "elements", list_names(names, 3)));
    std::vector<Weight> pruned;
    for (std::size_t i = 0; i < names.size(); ++i) {
      Weight& weight = pruned.emplace_back(model.weight(names[i]));
      const auto kept = std::exchange(groups[i], {}).kept;
      weight.set_mask(dim_ ? (mask_of(weight).movedim(slice_dim(weight), -1) & kept).movedim(-1, slice_dim(weight))
                           : kept);
      release_pages(weight.value);
    }
    return pruned;
  }

  std::string function_name_;
  std::shared_ptr<PruningFunction> function_;
  Amount amount_;
  Names keys_{"weight"};
  std::optional<Names> layers_;
  std::optional<std::int64_t> dim_;
  std::optional<double> l_norm_;
  std::string scope_ = "layer";
  bool is_coupled_ = false;
  std::int64_t round_to_ = 1;
};

}  // namespace

KILN_PLUGIN(Prune, "prune")

}  // namespace kiln::prune
