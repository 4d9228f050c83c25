#include "commands/init_data.hpp"

#include <algorithm>
#include <format>

#include <kiln/data/dataset.hpp>
#include <kiln/data/generation.hpp>

#include "commands/toml_text.hpp"

namespace kiln::commands {
namespace {

struct ScoredOutput {
  std::string name;  ///< Empty for the only one.
  at::Tensor value;
};

/// What a server would use, or else the first.
ScoredOutput scored_output(const c10::IValue& outputs) {
  const auto leaves = flatten(outputs);
  auto chosen = std::ranges::find_if(leaves, [](const auto& leaf) {
    return leaf.first == "output[logits]" || leaf.first == "output[sentence_embedding]";
  });
  if (chosen == leaves.end())
    chosen = std::ranges::find_if(leaves, [](const auto& leaf) { return leaf.second.isTensor(); });
  if (chosen == leaves.end()) throw Error("the model returns no tensor that data could score", "leave `--data` out");
  return {leaves.size() > 1 ? output_name(chosen->first) : "", chosen->second.toTensor()};
}

}  // namespace

std::string evaluation_options(const Model& model, const std::string& method, const std::filesystem::path& data) {
  const Examples examples(model, {.method = method}, Inputs(), 0, map_file);
  const Dataset dataset(*choose<DataSource>("tensors"), data, map_file, examples, "labels", 1);
  const auto first = dataset.batch(0);
  const auto [name, value] = scored_output(model.run(first.example));

  std::string text = "data = \"${data}\"\n";
  if (role_of(examples) == Role::Decoder)
    return text +
           "metric = \"kl\"  # from the model's own predictions; or \"perplexity\"\n# max = 0.1  # the most that may "
           "be published\n";
  if (!name.empty()) text += std::format("output = {}\n", quoted_text(name));
  if (!first.labels.defined() || name == "sentence_embedding") {
    return text + (value.is_floating_point() ? "metric = \"cosine\"" : "metric = \"agreement\"") +
           "  # with the model's own outputs, which needs no labels\n# min = 0.99  # the least that may be published\n";
  }
  if (first.labels.is_floating_point())
    return text + "metric = \"mse\"\n# max_drop = 0.01  # how much worse than the model the file may be\n";
  return text + "metric = \"accuracy\"\nmax_drop = 0.01  # how much worse than the model the file may be\n";
}

}  // namespace kiln::commands
