#include "commands/init.hpp"

#include <algorithm>
#include <format>

#include <kiln/checkpoint/loading_rules.hpp>
#include <kiln/graph.hpp>
#include <kiln/kiln.hpp>
#include <kiln/model/mode.hpp>

#include "commands/init_data.hpp"
#include "commands/init_images.hpp"
#include "commands/init_inputs.hpp"
#include "commands/init_quantizing.hpp"
#include "commands/toml_text.hpp"

namespace kiln::commands {
namespace {

namespace fs = std::filesystem;

class PipelineText {
 public:
  PipelineText(const InitRequest& request, Observer& observer)
      : request_(request),
        recipe_(request.recipe),
        observer_(observer),
        format_(choose<Format>(recipe_.format)),
        model_(Model::load(request.model)),
        conventions_(read_conventions(map_file(request.model))),
        methods_(exported_methods()) {
    if (request.checkpoint && !places::exists(*request.checkpoint / "adapter_config.json"))
      read_data(*request.checkpoint);
    if (const auto evidence = format_->runs() ? training_evidence() : std::nullopt) {
      throw Error(
          std::format("the model was captured in train mode ({}), and has lost the branches of eval mode", *evidence),
          "capture it again after `model.eval()`");
    }
    if ((recipe_.int8 || recipe_.int4 || recipe_.fp16) && is_converted())
      throw Error("PyTorch has made this model int8 already", "leave `--int8`, `--int4` and `--fp16` out");
    const bool refuses_int8 =
        std::ranges::count(format_.declaration->refused(), "quantized weights", &Refusal::what) > 0;
    if ((recipe_.int8 || recipe_.int4) && (!format_->runs() || refuses_int8))
      throw Error(std::format("the format `{}` cannot hold int{} weights", recipe_.format, recipe_.int8 ? 8 : 4),
                  "use onnx or torchscript");
  }

  std::string whole() const {
    auto text = std::format(
        "# Check it with `kiln check`, and run it with `kiln run`. `kiln stages NAME` lists a "
        "stage's options.\nname = {}\n{}\n{}",
        quoted_text(recipe_.folder.value_or(request_.model.stem()).filename()), op_libraries(), variables());
    if (methods_.size() == 1 && !has_cache()) text += inputs(methods_.front());
    text += loading();
    if (is_one_folder()) return text + exporting(methods_.front());
    for (const auto& method : methods_) {
      if (has_targets()) text += std::format("\n[[target]]\nname = {}\n", quoted_text(method));
      text += exporting(method);
    }
    return text;
  }

 private:
  /// Those whose inputs the file records or, failing that, the one that is most likely meant.
  Names exported_methods() const {
    const auto all = model_.methods();
    Names recorded;
    std::ranges::copy_if(all, std::back_inserter(recorded),
                         [&](const auto& name) { return !model_.recorded_inputs({.method = name}).empty(); });
    // The `forward` of a .pt2 is its one method under another name.
    if (!recorded.empty() && (model_.capture() == Capture::Exported || !format_->runs())) return {recorded.front()};
    if (!recorded.empty()) return recorded;
    return {all.empty() || std::ranges::count(all, "forward") > 0 ? "forward" : all.front()};
  }

  bool is_converted() const {
    const auto method = graph::of(model_, {.method = methods_.front()});
    return std::ranges::any_of(graph::nodes(*method),
                               [](const auto* node) { return graph::aten_name(node) == "quantize_per_tensor"; });
  }

  bool has_cache() const {
    const auto is_cache = [](const RecordedInput& input) { return input.spec.name.starts_with("past_key_values."); };
    return std::ranges::any_of(model_.methods(), [&](const auto& method) {
      return std::ranges::any_of(model_.recorded_inputs({.method = method}), is_cache);
    });
  }

  /// Several methods get a target each, unless they go in a folder together.
  bool is_one_folder() const { return methods_.size() > 1 && recipe_.folder; }
  bool has_targets() const { return methods_.size() > 1 && !recipe_.folder; }

  std::optional<std::string> training_evidence() const {
    return other_mode_evidence(model_, {.method = methods_.front()}, Mode::Eval);
  }

  /// What gives the weights that were captured: the model file itself, or the adapter or checkpoint that it awaits.
  std::string captured_weights() const {
    const auto rules = binding::read_loading_rules(map_file(request_.model));
    const auto awaited = rules.awaited_adapter.empty() ? rules.awaited_checkpoint : rules.awaited_adapter;
    return awaited.empty() ? "\"${model}\"" : quoted_path(request_.model.parent_path() / awaited);
  }

  std::string op_libraries() const {
    Names paths;
    std::ranges::transform(recipe_.op_libraries, std::back_inserter(paths), quoted_path);
    return paths.empty() ? "" : std::format("op_libraries = [{}]\n", join(paths, ", "));
  }

  std::string variables() const {
    auto text = std::format("[vars]  # `--set name=value` overrides one\nmodel = {}\n", quoted_path(request_.model));
    text += request_.checkpoint
                ? std::format("checkpoint = {}\n", quoted_path(*request_.checkpoint))
                : std::format("checkpoint = {}  # the weights that were captured\n", captured_weights());
    if (recipe_.data) text += std::format("data = {}\n", quoted_path(*recipe_.data));
    if (recipe_.folder) return text + std::format("out = {}\n", quoted_path(*recipe_.folder));
    const bool is_taken = fs::absolute(request_.model).parent_path().filename() == "out";
    return text + std::format("out = \"{}\"\n", is_taken ? "exported" : "out");
  }

  std::string inputs(const std::string& method) const {
    if (!model_.recorded_inputs({.method = method}).empty()) return recorded_input_tables(model_, method);
    auto text = format_->runs() ? blank_input_tables(model_, method) : "";
    if (text.empty()) return text;
    observer_.notify(event::Message{
        Level::Warning,
        "this scripted file records no inputs: fill them in, or make it with `kiln capture --as script`"});
    return text;
  }

  std::string loading() const {
    std::string text = "\n[[stage]]\nuse = \"load-checkpoint\"\nmodel = \"${model}\"\ncheckpoint = \"${checkpoint}\"\n";
    if (is_one_folder() || (!format_->runs() && methods_.front() != "forward"))
      text += std::format("method_name = {}\n", quoted_text(methods_.front()));
    const bool was_training = training_evidence().has_value();
    const fs::path expect = request_.model.string() + ".expect.pt";
    if (!request_.checkpoint && !was_training && places::exists(expect) && model_.knows_persistence()) {
      text += std::format("expect = {}  # what the eager model computed\nexpect_for = {}  # with these weights\n",
                          quoted_path(expect), captured_weights());
    }
    return was_training ? text : text + "\n[[stage]]\nuse = \"set-mode\"\nmode = \"eval\"\n";
  }

  std::string stage(const char* use) const {
    return std::format("\n[[{}stage]]\nuse = \"{}\"\n", has_targets() ? "target." : "", use);
  }

  std::string exporting(const std::string& method) const {
    std::string text;
    if (format_->runs() && !is_one_folder())
      text += stage("trace") + (method == "forward" ? "" : "method_name = " + quoted_text(method) + "\n");
    if (recipe_.fp16) {
      text += stage("amp-init") +
              "opt_level = \"O2\"  # half weights; the inputs and outputs keep their types\n"
              "# keep_fp32 = [\"head\"]  # layers to leave in float32\n";
    }
    if (recipe_.takes_raw_images) text += stage("preprocess") + preprocessing_options(conventions_);
    if (recipe_.int8 || recipe_.int4) {
      for (const auto& options : quantizing_stages(model_, method, recipe_, has_cache()))
        text += stage("quantize") + options;
    }
    const bool is_postprocessed = recipe_.takes_raw_images && !conventions_.activation.empty();
    if (is_postprocessed) text += stage("postprocess") + postprocessing_options(conventions_);
    if (recipe_.data && method == methods_.front()) {
      const auto options = evaluation_options(model_, method, recipe_, is_postprocessed);
      if (!options.empty()) text += stage("evaluate") + options;
    }
    if (is_onnx()) text += translating();
    return text + saving(has_targets() ? method : "");
  }

  bool is_onnx() const { return std::ranges::count(format_.declaration->needed(), "onnx") > 0; }

  std::string translating() const {
    auto text = stage("onnx") + std::format("opset_version = {}", recipe_.opset.value_or(has_cache() ? 23 : 18));
    if (!has_cache()) return text + "\n" + further_methods();
    return text + "  # from 23 on, attention, RMS norms and rotary embeddings are one operator each\n" +
           further_methods() +
           (recipe_.folder ? "external_data = true  # which a runtime maps, and so loads sooner\n" : "");
  }

  std::string further_methods() const {
    Names names;
    std::ranges::transform(methods_ | std::views::drop(1), std::back_inserter(names), quoted_text);
    return is_one_folder() ? std::format("other_methods = [{}]\n", join(names, ", ")) : "";
  }

  /// Optimum finds the files of an encoder and a decoder by their names.
  std::string files(const std::string& extension) const {
    if (!is_one_folder()) return std::format("file = {}\n", quoted_text("model" + extension));
    const Metadata stems{
        {"encode", "encoder_model"}, {"decode", "decoder_model"}, {"decode_next", "decoder_with_past_model"}};
    std::string text;
    for (const auto& method : methods_) {
      const auto stem = !is_onnx() ? "model" : stems.contains(method) ? stems.at(method) : method + "_model";
      text += std::format("files.{} = {}\n", method, quoted_text(stem + extension));
    }
    return text;
  }

  /// `part` tells this file from the others of its pipeline.
  std::string saving(const std::string& part) const {
    const auto extensions = registry::aliases("format", recipe_.format);
    const auto extension = extensions.empty() ? "" : extensions.front();
    const auto within_out = [](const std::string& name) {
      return "path = \"${out}" + quoted_text(name.empty() ? "" : "/" + name).substr(1) + "\n";
    };
    auto text = stage("save");
    if (recipe_.folder) {
      text += within_out(part) + "format = \"folder\"\n" + files(extension);
    } else {
      text += within_out(child_name(request_.model.stem().string(), part) + extension);
      if (extensions.empty()) text += "format = " + quoted_text(recipe_.format) + "\n";
    }
    if (recipe_.side_files)
      text += std::format("side_files = {}  # for a checkpoint that has none of its own\n",
                          quoted_path(*recipe_.side_files));
    if (recipe_.max_error)
      text += std::format("max_error = {}  # the largest drift from the model\n", *recipe_.max_error);
    return text;
  }

  const InitRequest& request_;
  const Recipe& recipe_;
  Observer& observer_;
  Chosen<Format> format_;
  Model model_;
  Conventions conventions_;
  Names methods_;
};

}  // namespace

std::string first_pipeline(const InitRequest& request, Observer& observer) {
  return PipelineText(request, observer).whole();
}

}  // namespace kiln::commands
