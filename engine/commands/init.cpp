#include "commands/init.hpp"

#include <algorithm>
#include <format>

#include <kiln/kiln.hpp>
#include <kiln/model/mode.hpp>
#include <kiln/support/json.hpp>

namespace kiln::commands {
namespace {

namespace fs = std::filesystem;

std::string quoted_text(const std::string& text) { return dump(Json(join(split(text, '$'), "$$"))); }

/// Paths in a pipeline start at its own folder. Unless it is printed to a file right here, only absolute ones are safe.
std::string quoted_path(const fs::path& path) {
  std::error_code ignored;
  const bool is_saved_here = fs::canonical("/proc/self/fd/1", ignored).parent_path() == fs::current_path();
  return quoted_text(is_saved_here ? path : fs::absolute(path));
}

std::string shape_line(const std::vector<Dimension>& shape) {
  Names sizes;
  for (const auto& size : shape)
    sizes.push_back(size.axis.empty() ? std::to_string(size.offset) : quoted_text(size.axis));
  return std::format("shape = [{}]\n", join(sizes, ", "));
}

class PipelineText {
 public:
  PipelineText(const InitRequest& request, Observer& observer)
      : request_(request),
        observer_(observer),
        format_(choose<Format>(request.format)),
        model_(Model::load(request.model)),
        methods_(exported_methods()) {
    if (request.checkpoint) read_data(*request.checkpoint);
    if (const auto evidence = format_->runs() ? training_evidence() : std::nullopt) {
      throw Error(
          std::format("the model was captured in train mode ({}), and has lost the branches of eval mode", *evidence),
          "capture it again after `model.eval()`");
    }
    const bool refuses_int8 =
        std::ranges::count(format_.declaration->refused(), "quantized weights", &Refusal::what) > 0;
    if (request.int8 && (!format_->runs() || refuses_int8))
      throw Error(std::format("the format `{}` cannot hold int8 weights", request.format), "use onnx or torchscript");
  }

  std::string whole() const {
    auto text = std::format(
        "# Check it with `kiln check`, and run it with `kiln run`. `kiln stages NAME` lists a "
        "stage's options.\nname = {}\n\n{}",
        quoted_text(request_.model.stem()), variables());
    if (methods_.size() == 1) text += inputs(methods_.front());
    text += loading();
    for (const auto& method : methods_) {
      if (methods_.size() > 1) text += std::format("\n[[target]]\nname = {}\n", quoted_text(method));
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

  std::optional<std::string> training_evidence() const {
    return other_mode_evidence(model_, {.method = methods_.front()}, Mode::Eval);
  }

  std::string variables() const {
    auto text = std::format("[vars]  # `--set name=value` overrides one\nmodel = {}\n", quoted_path(request_.model));
    if (request_.checkpoint) text += std::format("checkpoint = {}\n", quoted_path(*request_.checkpoint));
    const bool is_taken = fs::absolute(request_.model).parent_path().filename() == "out";
    return text + std::format("out = \"{}\"\n", is_taken ? "exported" : "out");
  }

  std::string inputs(const std::string& method) const {
    const auto recorded = model_.recorded_inputs({.method = method});
    if (recorded.empty()) return format_->runs() ? unknown_inputs(method) : "";
    const bool has_shapes =
        std::ranges::all_of(recorded, [](const auto& input) { return input.spec.shape || input.spec.value; });
    if (!has_shapes) return traced_inputs(method, recorded);
    std::string text = "\n# The model file records these inputs. To verify on other data, give each a `file`.\n";
    for (const auto& [spec, sample, sizes, is_inherited] : recorded) {
      text += std::format("{}[[input]]\nname = {}\n", text.ends_with(".\n") ? "" : "\n", quoted_text(spec.name));
      if (spec.shape) text += "# " + shape_line(*spec.shape) + std::format("# dtype = \"{}\"\n", spec.dtype.value());
    }
    return text;
  }

  /// A plain trace has sizes, but does not say which may vary. The first does, if the model runs so.
  std::string traced_inputs(const std::string& method, const std::vector<RecordedInput>& recorded) const {
    Inputs fixed;
    Inputs batched;
    for (const auto& [spec, sample, sizes, is_inherited] : recorded) {
      auto& shape = fixed.specs.emplace_back(spec).shape.emplace();
      for (const auto size : sizes) shape.push_back({.offset = size});
      batched.specs.push_back(fixed.specs.back());
      const auto& first = recorded.front().sizes;
      if (!sizes.empty() && !first.empty() && sizes[0] == first[0])
        batched.specs.back().shape->front() = {.axis = "batch"};
    }
    std::string text;
    for (const auto& spec : (runs_with(method, batched) ? batched : fixed).specs) {
      text += std::format(
          "\n[[input]]\nname = {}\n{}dtype = \"{}\"\n# file = \"batch.npz\"  # a real batch verifies "
          "more than generated values\n",
          quoted_text(spec.name), shape_line(spec.shape.value()), spec.dtype.value());
    }
    return text;
  }

  bool runs_with(const std::string& method, const Inputs& inputs) const {
    try {
      return !Examples(model_, {.method = method}, inputs, 0, map_file).all().empty();
    } catch (const Error&) {
      return false;
    }
  }

  std::string unknown_inputs(const std::string& method) const {
    std::string text;
    for (const auto& argument : model_.signature({.method = method})) {
      if (argument.default_value()) continue;
      text +=
          std::format("\n[[input]]\nname = {}\n# {}  # FILL IN, for a {}\n", quoted_text(argument.name()),
                      argument.type()->cast<c10::TensorType>() ? R"(shape = ["batch", 3, 224, 224])" : "value = ...",
                      argument.type()->annotation_str());
    }
    if (text.empty()) return text;
    observer_.notify(event::Message{
        Level::Warning,
        "this scripted file records no inputs: fill them in, or make it with `kiln capture --as script`"});
    return text;
  }

  std::string loading() const {
    std::string text = "\n[[stage]]\nuse = \"load-checkpoint\"\nmodel = \"${model}\"\n";
    text += request_.checkpoint ? "checkpoint = \"${checkpoint}\"\n"
                                : "# checkpoint = \"best.pth\"  # without one, the model file's own weights\n";
    const bool was_training = training_evidence().has_value();
    const fs::path expect = request_.model.string() + ".expect.pt";
    if (!request_.checkpoint && !was_training && fs::exists(expect) && is_for_first_method()) {
      text += std::format("expect = {}  # what the eager model computed with those weights; remove it for others\n",
                          quoted_path(expect));
    }
    return was_training ? text : text + "\n[[stage]]\nuse = \"set-mode\"\nmode = \"eval\"\n";
  }

  /// A file of weights has no `trace`, and so no call but `forward`.
  bool is_for_first_method() const {
    return model_.knows_persistence() && (format_->runs() || methods_.front() == "forward");
  }

  std::string exporting(const std::string& method) const {
    const auto stage = [&](const char* use) {
      return std::format("\n[[{}stage]]\nuse = \"{}\"\n", methods_.size() > 1 ? "target." : "", use);
    };
    std::string text;
    if (format_->runs())
      text += stage("trace") + (method == "forward" ? "" : "method_name = " + quoted_text(method) + "\n");
    if (request_.int8)
      text += stage("quantize") +
              "dtype = \"qint8\"\nmax_error = 0.1  # the most sensitive layers stay in float, until the drift is "
              "within this\n"
              "# exclude = [\"head\"]  # layers to leave in float\n"
              "# mode = \"static\"  # for convolutions too, with real inputs:\n# calibration = \"data.npz\"\n";
    if (std::ranges::count(format_.declaration->needed(), "onnx") > 0) text += stage("onnx") + "opset_version = 18\n";

    const auto extensions = registry::aliases("format", request_.format);
    const auto name = child_name(request_.model.stem().string(), methods_.size() > 1 ? method : "");
    const auto file = quoted_text(name + (extensions.empty() ? "" : extensions.front()));
    text += stage("save") + "path = \"${out}/" + file.substr(1) + "\n";
    if (extensions.empty()) text += "format = " + quoted_text(request_.format) + "\n";
    return text;
  }

  const InitRequest& request_;
  Observer& observer_;
  Chosen<Format> format_;
  Model model_;
  Names methods_;
};

}  // namespace

std::string first_pipeline(const InitRequest& request, Observer& observer) {
  return PipelineText(request, observer).whole();
}

}  // namespace kiln::commands
