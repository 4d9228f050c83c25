#include "commands/init_quantizing.hpp"

#include <algorithm>
#include <format>
#include <set>

#include <kiln/data/selection.hpp>
#include <kiln/graph/kernels.hpp>

#include "commands/toml_text.hpp"

namespace kiln::commands {
namespace {

constexpr auto convolution_types = R"("Conv1d", "Conv2d", "Conv3d")";
constexpr auto exclusion = "# exclude = [\"head\"]  # layers to leave in float\n";
constexpr auto calibration = "calibration = \"${data}\"\n";

/// The shares of a model's parameters, by what its graph does with them.
struct Makeup {
  double convolutions = 0;
  double tables = 0;
  double products = 0;
  double recurrent = 0;  ///< These are among the products too.
  bool has_attention = false;
  Names heads_tables;  ///< Those that are also the weight of a linear layer. They count among the products.
  double parameters = 0;
};

/// The ties of the weights that a model's graphs use in each way.
struct Uses {
  void add(graph::Node* node, const Model& model) {
    using Kind = graph::KernelCall::Kind;
    const std::string name(graph::aten_name(node));
    has_attention = has_attention || matches_glob("*attention*", name) || name.ends_with("layer_norm");
    graph::Value* filters = matches_glob("*conv*", name) ? graph::argument(node, "weight") : nullptr;
    if (const Weight* weight = filters ? model.find_weight(graph::attribute_name(filters).value_or("")) : nullptr)
      convolutions.insert(weight->tie);
    const auto call = graph::match_kernel(node, model);
    if (!call) return;
    const bool is_table = call->kind == Kind::Embedding || call->kind == Kind::EmbeddingBag;
    for (const auto& matrix : call->matrices) {
      (is_table ? tables : products).insert(model.weight(matrix.weight).tie);
      if (!is_table && call->kind != Kind::Linear) recurrent.insert(model.weight(matrix.weight).tie);
    }
  }

  std::set<std::string> convolutions;
  std::set<std::string> tables;
  std::set<std::string> products;
  std::set<std::string> recurrent;
  bool has_attention = false;
};

Makeup makeup_of(Model model, const std::string& method) {
  graph::expose_kernels(model);
  Uses uses;
  for (const auto& body : graph::methods_of(model, {.method = method})) {
    for (graph::Node* node : graph::nodes(*body)) uses.add(node, model);
  }
  auto& [convolutions, tables, products, recurrent, has_attention] = uses;
  Names heads_tables;
  for (const auto& weight : model.weights()) {
    const bool is_both = tables.contains(weight.tie) && products.contains(weight.tie);
    if (is_both) heads_tables.push_back(quoted_text(weight.name));
  }
  std::erase_if(tables, [&](const std::string& tie) { return uses.products.contains(tie); });

  double all = 0;
  for (const auto& weight : model.weights())
    all += weight.is_parameter && weight.is_first_of_tie() ? static_cast<double>(weight.value.numel()) : 0;
  const auto share_of = [&](const std::set<std::string>& ties) {
    double count = 0;
    for (const auto& tie : ties) count += static_cast<double>(model.weight(tie).value.numel());
    return count / std::max(all, 1.0);
  };
  return {share_of(convolutions),
          share_of(tables),
          share_of(products),
          share_of(recurrent),
          has_attention,
          heads_tables,
          all};
}

class Recipes {
 public:
  Recipes(const Makeup& makeup, const Recipe& recipe) : makeup_(makeup), recipe_(recipe) {}

  Names for_decoder() const {
    auto text = blocks(recipe_.int4 ? "int4" : "int8", 64);
    if (recipe_.int4)
      text += "min_bits = 5  # on average, with the scales; more would be slower\n" + budget("get 8 bits");
    if (recipe_.data) return {text + calibration + exclusion};
    if (recipe_.int4 && makeup_.parameters > too_large_to_calibrate)
      text += "generated_tokens = 0  # 16384 would round better, but take hours and the memory of several layers\n";
    if (recipe_.int4)
      text += "# calibration = \"data.npz\"  # without it, a decoder calibrates on text that it generates\n";
    return {text + exclusion};
  }

  Names in_4_bits() const {
    Names stages;
    if (makeup_.recurrent > 0) {
      stages.emplace_back(R"(dtype = "qint8"  # recurrent layers have no form in 4 bits
per_channel = true
qconfig_spec = ["LSTM", "GRU", "LSTMCell", "GRUCell", "RNNCell"]
)");
    }
    if (!stages.empty() && makeup_.products == makeup_.recurrent && makeup_.tables + makeup_.convolutions == 0)
      return stages;
    auto text = blocks("int4", 32) + budget("get 8 bits");
    if (makeup_.convolutions > worth_a_stage)
      text += std::format("qconfig_spec = [\"Linear\", \"Embedding\", {}]\n", convolution_types);
    text += recipe_.data ? calibration : "# calibration = \"data.npz\"  # real inputs, for better rounding\n";
    stages.push_back(text + exclusion);
    return stages;
  }

  Names for_convolutions() const {
    if (recipe_.data) {
      return {"dtype = \"qint8\"\nmode = \"static\"  # which reaches the convolutions too\n" + budget() + calibration +
              exclusion};
    }
    const std::string gain =
        "# With real inputs, as from `--data`, static mode computes the convolutions in int8 too: a quarter of the\n"
        "# size, and up to three times the speed.\n";
    if (!recipe_.will_lack_data && makeup_.products > 0) {
      return {"dtype = \"qint8\"\n" + budget() + exclusion + gain +
              "# mode = \"static\"\n# calibration = \"data.npz\"\n"};
    }
    return {std::format("dtype = \"int8\"  # only the weights, which makes the file smaller but no faster\n"
                        "qconfig_spec = [\"Linear\", \"Embedding\", {}]\n",
                        convolution_types) +
            budget() + exclusion + gain};
  }

  /// Boxes need more than 256 levels, and a budget would run the whole detector for each layer.
  Names for_backbone() const {
    const auto bound = recipe_.max_error ? budget() : "";
    return {"dtype = \"qint8\"\nmode = \"static\"\nqconfig_spec = [\"*backbone.*\"]  # the heads stay in float\n" +
            bound + calibration + exclusion};
  }

  Names for_encoder() const {
    Names stages;
    if (makeup_.convolutions > worth_a_stage) {
      stages.push_back(std::format("dtype = \"int8\"  # only the weights of the convolutions\nqconfig_spec = [{}]\n",
                                   convolution_types));
    }
    if (makeup_.tables > worth_a_stage / 10) {
      stages.emplace_back("dtype = \"quint8\"  # the embeddings, with a scale for each row\n");
      if (!makeup_.heads_tables.empty())
        stages.back() +=
            std::format("exclude = [{}]  # the next stage stores these once\n", join(makeup_.heads_tables, ", "));
    }
    if (makeup_.products == 0 && !stages.empty()) return stages;
    stages.push_back(
        "dtype = \"qint8\"\nsmooth = true  # the activations get all 8 bits, once their outliers are in the weights\n" +
        budget() + (recipe_.data ? calibration : "") + exclusion);
    return stages;
  }

 private:
  static constexpr double worth_a_stage = 0.02;
  static constexpr double too_large_to_calibrate = 2e9;

  static std::string blocks(const char* dtype, int size) {
    return std::format("dtype = \"{}\"\nblock_size = {}  # weights that share a scale\n", dtype, size);
  }

  /// A transformer's outputs move further for the same harm. Either budget is within the default bound of `save`.
  std::string budget(const char* remedy = "stay in float") const {
    return std::format("max_error = {}  # the most sensitive layers {}, until the drift is within this\n",
                       recipe_.max_error.value_or(makeup_.has_attention ? 0.2 : 0.1), remedy);
  }

  Makeup makeup_;
  const Recipe& recipe_;
};

}  // namespace

Names quantizing_stages(const Model& model, const std::string& method, const Recipe& recipe, bool has_cache) {
  auto makeup = makeup_of(model, method);
  makeup.has_attention = makeup.has_attention || has_cache;
  const Recipes recipes(makeup, recipe);
  if (has_cache) return recipes.for_decoder();
  if (recipe.int4) return recipes.in_4_bits();
  const bool has_backbone =
      std::ranges::any_of(model.layers(), [](const Layer& layer) { return leaf_name(layer.name) == "backbone"; });
  if (recipe.data && has_backbone && makeup.convolutions > 0 &&
      selection_in(model, {.method = method}) == Selection::Rows)
    return recipes.for_backbone();
  return makeup.convolutions > 0.5 ? recipes.for_convolutions() : recipes.for_encoder();
}

}  // namespace kiln::commands
