#include <algorithm>
#include <format>

#include "export.hpp"

namespace kiln::onnx {
namespace {

class Onnx final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Translate the model to ONNX, for `save` to publish.").needs("model").derives("onnx");
    stage
        .option("opset_version", options_.opset,
                "The version of the standard operators. Below 13, only common layers export.")
        .range(9, 25);
    stage.option("input_names", options_.input_names, "Names for the inputs, if not those of the pipeline.");
    stage.option("output_names", options_.output_names,
                 "Names for the outputs. A dictionary's keys keep their own values.");
    stage.option("dynamic_axes", dynamic_axes_,
                 "The dynamic dimensions of each input and output, if not the pipeline's named axes.");
    stage.option("do_constant_folding", options_.folds_constants,
                 "Whether to store the tensors that depend on no input or weight.");
    stage.option("method_name", method_, "The method to export, if `trace` has not chosen it.");
    stage.option("other_methods", methods_, "Further methods to translate, for the `files` of a folder.");
    stage.option(
        "external_data", options_.has_external_data,
        "Whether the weights go in a file of their own even below 2 GB, from which a runtime loads them sooner.");
    stage.option("verbose", is_verbose_, "Log every node of the graph.");
    stage.option("custom_opsets", custom_opsets_, "The version of each other domain that a plugin's lowerings use.");
    stage.option("runtime_libraries", runtime_libraries_,
                 "Libraries of custom operators that ONNX Runtime needs to verify the file.");
    stage.option("skip_rewrites", options_.skipped_rewrites, "The installed rewrites to leave out, by name.");
  }

  void check(Review& review) override {
    try {
      if (dynamic_axes_) options_.dynamic_axes = parse_dynamic_axes(*dynamic_axes_);
    } catch (const Error& error) {
      review.error("dynamic_axes", error.what(), R"(write `{ x = { 0 = "batch" } }`, or `{ x = [0] }`)");
    }
    Names taken;
    for (const auto& [option, names] :
         {std::pair("input_names", options_.input_names), {"output_names", options_.output_names}}) {
      for (const auto& name : names) {
        if (name.empty() || std::ranges::count(taken, name) > 0)
          review.error(option, std::format("`{}` cannot be a name here", name),
                       "give each input and output a name of its own");
        taken.push_back(name);
      }
    }
    for (const auto& [domain, version] : custom_opsets_) {
      if (const auto* number = version.as<std::int64_t>();
          number && *number > 0 && !domain.empty() && domain != "ai.onnx") {
        options_.custom_opsets[domain] = *number;
      } else {
        review.error("custom_opsets", std::format("`{}` cannot have the version {}", domain, to_string(version)),
                     R"(write `{ "com.example" = 1 }`, with the domain in quotes)");
      }
    }
    options_.runtime_libraries = review.as_paths("runtime_libraries");
    for (const auto& library : options_.runtime_libraries) {
      if (!std::filesystem::is_regular_file(library))
        review.error("runtime_libraries", display(library) + " does not exist",
                     "a relative path starts at the pipeline file");
    }
    const auto rewrites = installed_rewrites();
    for (const auto& name : rewrites) review.shows(name);
    for (const auto& name : options_.skipped_rewrites) {
      if (std::ranges::count(rewrites, name) == 0)
        review.error("skip_rewrites", std::format("there is no rewrite `{}`", name), suggest(name, rewrites));
    }
  }

  std::optional<EntryPoint> entry_point() const override {
    return method_ ? std::optional(EntryPoint{.method = *method_}) : std::nullopt;
  }

  void run(Context& context) override {
    for (const auto& library : options_.runtime_libraries) context.files()(library);
    context.examples();
    context.progress("translating to ONNX");
    const auto exported = std::make_shared<const Export>(context, options_);
    if (is_verbose_) {
      for (const auto& line : listing(exported->graph())) context.info(line);
    }
    std::int64_t nodes = 0;
    for (const auto& [name, count] : exported->operators()) nodes += count;
    context.metric("opset", {options_.opset});
    context.metric("nodes", {nodes});
    Literal::List lowerings;
    for (const auto& key : exported->lowerings) lowerings.push_back({key});
    context.metric("lowerings", {lowerings});
    Literal::Table rewrites;
    for (const auto& [name, matches] : exported->rewrites)
      rewrites.emplace_back(name, Literal{static_cast<std::int64_t>(matches)});
    context.metric("rewrites", {rewrites});
    context.show("onnx", [&] { return listing(exported->graph()); });
    context.put<std::shared_ptr<const Exported>>(exported_model, exported);
    context.put(other_exports, others(context));
  }

 private:
  /// The options that name inputs and outputs are for the first method.
  Exports others(const Context& context) const {
    auto options = options_;
    options.input_names = options.output_names = {};
    options.dynamic_axes.reset();
    Exports exports;
    for (const auto& method : methods_) {
      if (method == context.entry_point().method) continue;
      context.progress(std::format("translating `{}` to ONNX", method));
      exports[method] = std::make_shared<const Export>(*context.for_entry_point({.method = method}), options);
    }
    return exports;
  }

  ExportOptions options_;
  std::optional<Literal::Table> dynamic_axes_;
  std::optional<std::string> method_;
  Names methods_;
  bool is_verbose_ = false;
  Literal::Table custom_opsets_;
  Names runtime_libraries_;
};

}  // namespace

KILN_PLUGIN(Onnx, "onnx")

}  // namespace kiln::onnx
