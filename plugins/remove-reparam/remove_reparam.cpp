#include <algorithm>
#include <format>
#include <set>

#include <kiln/compression.hpp>
#include <kiln/kiln.hpp>
#include <kiln/model/reparametrization.hpp>

#include "parametrizations.hpp"

namespace kiln {
namespace {

class RemoveReparam final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage
        .summary(
            "Make masks permanent, and fold weight norm, spectral norm and parametrizations, restoring the plain "
            "names.")
        .needs("model");
    stage.option("keys_to_prune", keys_, "The parameters of each layer to make plain, as globs. Without it, all.");
    stage.option("layers_to_prune", layers_, "The layers to act on and within, as globs. Without it, all.");
  }

  void check(Review& review) override {
    if (!keys_ && !layers_) review.withdraws("masks");
  }

  void run(Context& context) override {
    auto model = context.model();
    auto captured = captured_reparametrizations(model);
    Names candidates;
    for (const auto& weight : model.weights()) {
      if (weight.mask.defined()) candidates.push_back(weight.name);
    }
    for (const auto& each : captured) candidates.push_back(each.name);
    auto others = parametrized_weights(model);
    std::erase_if(others, [&](const auto& name) { return std::ranges::count(candidates, name) > 0; });
    std::ranges::copy(others, std::back_inserter(candidates));

    auto names = choose(model, candidates);
    const std::set chosen(names.begin(), names.end());
    std::erase_if(captured, [&](const auto& each) { return !chosen.contains(each.name); });
    absorb(model, captured);
    std::erase_if(others, [&](const auto& name) { return !chosen.contains(name); });
    fold_parametrizations(model, context.entry_point(), others);
    std::erase_if(names, [&](const auto& name) { return !model.find_weight(name); });  // A masked part of those.
    for (const auto& name : names) model.edit(name, &Weight::fold_mask);

    if (names.empty()) {
      context.warn("there is nothing to remove: no weight is pruned, normed or parametrized at this point");
    } else {
      context.info(std::format("made {} plain", count_of(names.size(), "weight")));
    }
    set_compressed(context, model, names);
    if (context.has_examples()) context.report_drift();
  }

 private:
  /// The candidates that the options name. Each glob must name one.
  Names choose(const Model& model, Names candidates) const {
    const auto narrow = [&](const std::optional<Names>& globs, const char* option, const auto& matcher_for) {
      if (!globs) return;
      std::multiset<std::string> chosen;
      for (const auto& glob : *globs) {
        const auto before = chosen.size();
        std::ranges::copy_if(candidates, std::inserter(chosen, chosen.end()), matcher_for(glob));
        if (chosen.size() == before)
          throw Error(std::format("`{}` has `{}`, which has nothing to remove", option, glob),
                      "the weights that do are " + list_names(candidates));
      }
      std::erase_if(candidates, [&](const auto& name) { return !chosen.contains(name); });
    };
    narrow(layers_, "layers_to_prune", [&](const std::string& glob) {
      const auto matching = layers_matching(model, glob, "layers_to_prune");
      return [layers = std::set(matching.begin(), matching.end())](const std::string& name) {
        return is_within_one_of(name, layers);
      };
    });
    narrow(keys_, "keys_to_prune", [](const std::string& glob) {
      return [glob](const std::string& name) { return matches_glob(glob, leaf_name(name)); };
    });
    return candidates;
  }

  std::optional<Names> keys_;
  std::optional<Names> layers_;
};

}  // namespace

KILN_PLUGIN(RemoveReparam, "remove-reparam")

}  // namespace kiln
