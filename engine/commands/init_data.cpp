#include "commands/init_data.hpp"

#include <algorithm>
#include <format>

#include <kiln/data/generation.hpp>
#include <kiln/data/selection.hpp>
#include <kiln/data/source.hpp>
#include <kiln/stage/declaration.hpp>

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

/// Undefined if the data has none.
at::Tensor first_labels(const std::filesystem::path& data) {
  const auto columns = choose<DataSource>("tensors")->open(data, map_file);
  const auto labels = std::ranges::find(columns, "labels", &Column::name);
  if (labels == columns.end() || labels->rows == 0) return {};
  const auto rows = labels->read(0, 1);
  return std::holds_alternative<at::Tensor>(rows) ? std::get<at::Tensor>(rows) : at::Tensor();
}

bool detects(const Model& model, const Examples& examples) {
  const auto& example = examples.all().front();
  return selection_in(model, example.entry) == Selection::Rows ||
         std::ranges::count(flatten(model.run(example)), "output[pred_boxes]", &Leaves::value_type::first) > 0;
}

}  // namespace

std::string evaluation_options(const Model& model, const std::string& method, const Recipe& recipe,
                               bool is_postprocessed) {
  const Examples examples(model, {.method = method}, Inputs(), 0, map_file);
  const auto labels = first_labels(recipe.data.value());
  const std::string largest_drop = "max_drop = 0.01  # how much worse than the model the file may be\n";
  std::string text = "data = \"${data}\"\n";
  if (labels.defined() && labels.is_floating_point() && labels.dim() == 3 && detects(model, examples))
    return text + "metric = \"map\"\n" + largest_drop;
  if (detects(model, examples)) return "";  // Its rows have no counterparts to be compared with.

  auto [name, value] = scored_output(model.run(examples.all().front()));
  if (is_postprocessed) name.clear();
  if (role_of(examples) == Role::Decoder)
    return text +
           "metric = \"kl\"  # from the model's own predictions; or \"perplexity\"\n# max = 0.1  # the most that may "
           "be published\n";
  if (!name.empty()) text += std::format("output = {}\n", quoted_text(name));
  if (!labels.defined() || name == "sentence_embedding") {
    return text + (value.is_floating_point() ? "metric = \"cosine\"" : "metric = \"agreement\"") +
           "  # with the model's own outputs, which needs no labels\n# min = 0.99  # the least that may be published\n";
  }
  if (labels.is_floating_point())
    return text + "metric = \"mse\"\n# max_drop = 0.01  # how much worse than the model the file may be\n";
  return text + "metric = \"accuracy\"\n" + largest_drop;
}

}  // namespace kiln::commands
