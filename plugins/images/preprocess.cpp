// The stage that makes a model take images as bytes, of any size.
#include <algorithm>
#include <format>

#include "enclosed.hpp"
#include "resampling.hpp"

namespace kiln::images {
namespace {

constexpr auto raw_input = "images";
constexpr auto mask_input = "pixel_mask";

/// The argument of the model that takes normalised pixels.
struct PixelInput {
  std::string name;
  std::vector<Dimension> shape;  ///< Channels, height and width.
  std::optional<Dimension> batch;
  at::Tensor sample;  ///< With a dimension for the batch in any case.
  bool is_listed = false;

  std::int64_t channels() const { return sample.size(1); }
};

/// A tensor, or a list of one. Undefined for any other value.
at::Tensor only_tensor_in(const c10::IValue& value) {
  const c10::IValue item = value.isList() && value.toListRef().size() == 1 ? value.toListRef()[0] : value;
  return item.isTensor() ? item.toTensor() : at::Tensor();
}

/// Examples have their arguments in the order in which the pipeline names them.
std::vector<InputShape> shapes_of_arguments(const Enclosed& model) {
  auto shapes = model.examples().shapes();
  if (shapes.size() != model.example().arguments.size()) {
    throw Error("`preprocess` takes a model whose arguments are one tensor each, or a list of one image",
                "capture it with one image, or put it in a scripted wrapper with `wrap`");
  }
  return shapes;
}

PixelInput find_pixel_input(const Enclosed& model, const std::optional<std::string>& chosen) {
  const auto shapes = shapes_of_arguments(model);
  std::vector<PixelInput> found;
  for (std::size_t i = 0; const auto& [name, value] : model.example().arguments) {
    const auto& shape = shapes[i++].shape;
    const auto tensor = only_tensor_in(value);
    const bool is_image =
        tensor.defined() && tensor.is_floating_point() && std::ssize(shape) == (value.isList() ? 3 : 4);
    if (!is_image || chosen.value_or(name) != name) continue;
    found.push_back({name,
                     {shape.end() - 3, shape.end()},
                     value.isList() ? std::nullopt : std::optional(shape.front()),
                     value.isList() ? tensor.unsqueeze(0) : tensor,
                     value.isList()});
  }
  if (found.size() == 1) return found.front();
  throw Error(std::format("the model has {} of floats with the shape [batch, channels, height, width]{}",
                          count_of(found.size(), "input"), chosen ? " by that name" : ""),
              "name the one that takes the image in `input`, or remove the stage");
}

std::string channel_constants(const Numbers& numbers) {
  Names texts;
  for (const auto number : numbers) texts.push_back(std::format("float({})", number));
  return std::format("torch.tensor([{}], dtype=6, device=pixels.device).view(-1, 1, 1)", join(texts, ", "));
}

class Preprocess final : public Stage {
 public:
  void declare(Declaration& stage) override {
    stage.summary("Make the model take uint8 images of any size. What is not set here comes from the capture.");
    stage.encloses("inputs", "Examples of such images, if not those of the model turned back into bytes.");
    stage.option("input", input_, "The model's argument for the image, if several could be.");
    stage
        .option("layout", layout_,
                "The dimensions of the images. By default NHWC, or HWC for a model that takes a list.")
        .choices({"NHWC", "NCHW", "HWC", "CHW"});
    stage.option("channels", channels_, "The order of their channels.").choices({"RGB", "BGR"});
    steps_->declare(stage);
    stage.option(
        "boxes", boxes_,
        "An output whose rows start with the corners of a box, to give in the image's own pixels. By default `boxes`.");
  }

  void check(Review& review) override {
    for (const auto& option : declared_steps().declaration->options()) {
      if (review.is_set(option.name)) stated_.push_back(option.name);
    }
    if (const auto problem = steps_->problem(); problem && problem->option != "mean")
      review.error(problem->option, problem->cause, problem->way_out);
  }

  void run(Context& context) override {
    if (source_.empty()) write_source(context);  // The stage runs again for each earlier state.
    context.set_model(compose({{"model", context.model()}}, source_, inputs_));
  }

 private:
  Chosen<Configurable> declared_steps() const {
    const auto declaration = std::make_shared<Declaration>();
    steps_->declare(*declaration);
    return {"", steps_, declaration};
  }

  bool is_stated(const std::string& option) const { return std::ranges::count(stated_, option) > 0; }

  void take_recorded_steps(const Context& context) {
    const auto* known = context.find(model_conventions);
    const auto recorded = known ? known->preprocessing : Literal::Table();
    if (recorded.empty() && !is_stated("mean") && !is_stated("std") && !is_stated("scale")) {
      throw Error("the model file does not record how its images are normalised",
                  "set `mean` and `std` as the training had them, or `mean = 0` if it only scaled the levels");
    }
    for (const auto& [option, value] : recorded) {
      if (is_stated(option) || (option == "max_size" && is_stated("resize"))) continue;
      if (!known->why_outdated.empty())
        throw Error(
            known->why_outdated,
            std::format("capture the model from this folder, or set `{}` and the other recorded options here", option));
      declared_steps().set(option, value);
    }
    if (const auto problem = steps_->problem()) throw Error(problem->cause, problem->way_out);
  }

  void require_fit(const PixelInput& pixels) const {
    for (const auto& [option, numbers] : {std::pair{"mean", steps_->mean}, {"std", steps_->deviation}}) {
      if (numbers.size() <= 1 || std::ssize(numbers) == pixels.channels()) continue;
      throw Error(std::format("`{}` has {} numbers, and the model takes {}", option, numbers.size(),
                              count_of(pixels.channels(), "channel")),
                  "give one number, or one for each channel");
    }
    if (channels_ != steps_->model_channels && pixels.channels() != 3)
      throw Error(
          std::format("the model takes {}, which have no order to change", count_of(pixels.channels(), "channel")),
          "remove `channels`");
    const auto& sides = steps_->crop.empty() ? steps_->resize : steps_->crop;
    const bool is_fixed = !steps_->crop.empty() || steps_->resize.size() == 2;
    for (const std::size_t axis : {1, 2}) {
      const auto& size = pixels.shape[axis];
      if (!size.axis.empty() ||
          (is_fixed && (axis == 1 ? sides.front() : sides.back()) == static_cast<double>(size.offset)))
        continue;
      throw Error(
          std::format("the model takes images of {} only, and these steps do not make that size",
                      format_shape(pixels.shape)),
          std::format("set `crop` or `resize` to [{}, {}], or capture the model with a dynamic height and width",
                      pixels.sample.size(2), pixels.sample.size(3)));
    }
  }

  void write_source(Context& context) {
    take_recorded_steps(context);
    const Enclosed model(context);
    const auto pixels = find_pixel_input(model, input_);
    require_fit(pixels);
    const RawImages raw{raw_input, layout_.value_or(pixels.is_listed ? "HWC" : "NHWC"), !steps_->crop.empty()};
    inputs_ = {recorded_images(pixels, raw.layout)};

    Names parameters{"self", std::format("{}: Tensor", raw_input)};
    Names passed;
    for (const auto& argument : model.arguments()) {
      const auto& name = argument.name();
      if (name != pixels.name && name != mask_input) {
        parameters.push_back(std::format("{}: {}", name, argument.type()->annotation_str()));
        inputs_.push_back(recorded_other(model, name));
      }
      passed.push_back(std::format("{}={}", name, value_for(name, pixels, model)));
    }
    source_ =
        framing_methods(*steps_) + std::format("\ndef forward({}):\n{}  outputs = self.model({})\n{}  return outputs\n",
                                               join(parameters, ", "), normalising(raw.layout, pixels),
                                               join(passed, ", "), moving_boxes(model, raw));
    context.put(raw_images, raw);
  }

  static c10::IValue example_of(const Enclosed& model, const std::string& name) {
    return std::ranges::find(model.example().arguments, name, [](const auto& given) { return given.first; })->second;
  }

  /// No image of a batch is padded, so its mask hides nothing.
  static std::string value_for(const std::string& name, const PixelInput& pixels, const Enclosed& model) {
    if (name == pixels.name) return pixels.is_listed ? "[pixels[0]]" : "pixels";
    if (name != mask_input) return name;
    return std::format("torch.ones_like(pixels[:, 0], dtype={})",
                       static_cast<int>(example_of(model, name).toTensor().scalar_type()));
  }

  std::string normalising(const std::string& layout, const PixelInput& pixels) const {
    std::string bytes = layout.starts_with('N') ? raw_input : std::format("{}.unsqueeze(0)", raw_input);
    if (layout.ends_with("HW")) bytes += ".permute(0, 2, 3, 1)";
    auto text = std::format(R"(  is_fit = {0}.dtype == 0 and {0}.dim() == {1} and {0}.size({2}) == {3}
  assert is_fit, "`{0}` must be uint8, with the dimensions {4} and {5}"
  pixels = self._framed({6}){7}.to(6).contiguous() * float({8})
)",
                            raw_input, layout.size(), layout.find('C'), pixels.channels(), layout,
                            count_of(pixels.channels(), "channel"), bytes,
                            channels_ == steps_->model_channels ? "" : ".flip([1])", steps_->scale);
    if (pixels.is_listed && layout.starts_with('N'))
      text += "  assert pixels.size(0) == 1, \"the model takes one image at a time\"\n";
    if (!steps_->mean.empty()) text += std::format("  pixels = pixels - {}\n", channel_constants(steps_->mean));
    if (!steps_->deviation.empty())
      text += std::format("  pixels = pixels / {}\n", channel_constants(steps_->deviation));
    return text + std::format("  pixels = pixels.to({})\n", static_cast<int>(pixels.sample.scalar_type()));
  }

  /// The outputs that hold boxes in the pixels that the model was shown, which must not leave the file so.
  Names outputs_with_boxes(const Enclosed& model) const {
    if (steps_->resize.empty() && !steps_->max_size && steps_->crop.empty()) return {};
    if (boxes_) return boxes_->text == "none" ? Names() : Names{boxes_->text};
    auto names = model.output_names();
    const auto other = std::ranges::find_if(
        names, [](const auto& name) { return leaf_name(name) == "masks" || leaf_name(name) == "keypoints"; });
    if (other != names.end() && model.selects_rows()) {
      throw Error(
          std::format("the output `{}` would be for the resized image, and not for the one that is sent", *other),
          "leave `resize`, `max_size` and `crop` out, since torchvision's detectors resize by themselves");
    }
    std::erase_if(names, [](const auto& name) { return leaf_name(name) != "boxes"; });
    if (names.empty() && model.selects_rows()) {
      throw Error("the model is a detector, and its boxes would be for the resized image",
                  std::format(R"(name the one among {} that has them in `boxes`, or write `boxes = "none"`)",
                              list_names(model.output_names())));
    }
    return names;
  }

  /// Rows of zeros are padding, and stay so.
  std::string moving_boxes(const Enclosed& model, const RawImages& raw) const {
    std::string text;
    for (const auto& name : outputs_with_boxes(model)) {
      const auto boxes = model.output(name, "boxes");
      if (!boxes.is_floating_point() || boxes.dim() < 2 || boxes.size(-1) < 4)
        throw Error(std::format("the output `{}` is {}, and so holds no boxes", name, describe(boxes)),
                    "name another in `boxes`");
      text += std::format(R"(  height, width = {}, {}
  new_height, new_width, top, left = self._placing(height, width)
  boxes = {}.narrow(-1, 0, 4)
  sides = torch.tensor([width, height, width, height]).to(boxes)
  ratios = sides / torch.tensor([new_width, new_height, new_width, new_height]).to(boxes)
  moved = (boxes + torch.tensor([left, top, left, top]).to(boxes)) * ratios
  boxes.copy_(torch.minimum(moved.clamp(min=0.0), sides) * (boxes != 0).any(-1, keepdim=True))
)",
                          raw.side('H'), raw.side('W'), model.output_in("outputs", name));
    }
    return text;
  }

  /// The model's own example with the normalising undone, so that a real photograph stays the example.
  RecordedInput recorded_images(const PixelInput& pixels, const std::string& layout) const {
    const auto by_channel = [](const Numbers& numbers, double otherwise) {
      return at::tensor(numbers.empty() ? Numbers{otherwise} : numbers).view({-1, 1, 1});
    };
    auto sample = (pixels.sample * by_channel(steps_->deviation, 1) + by_channel(steps_->mean, 0)) / steps_->scale;
    sample = sample.round().clamp(0, 255).to(at::kByte);
    if (channels_ != steps_->model_channels) sample = sample.flip(1);
    if (layout.ends_with('C')) sample = sample.movedim(1, -1);
    if (!layout.starts_with('N')) sample = sample[0];

    const std::map<char, Dimension> sizes{{'N', pixels.batch.value_or(Dimension{.offset = 1})},
                                          {'C', {.offset = pixels.channels()}},
                                          {'H', {.axis = "height"}},
                                          {'W', {.axis = "width"}}};
    std::vector<Dimension> shape;
    for (const char letter : layout) shape.push_back(sizes.at(letter));
    return {{.name = raw_input, .shape = shape, .dtype = "uint8"}, sample.contiguous(), sample.sizes().vec()};
  }

  static RecordedInput recorded_other(const Enclosed& model, const std::string& name) {
    const auto& given = model.example().arguments;
    const auto found = std::ranges::find(given, name, [](const auto& each) { return each.first; });
    if (!found->second.isTensor())
      throw Error(std::format("the model's argument `{}` is no tensor", name),
                  "fix it with `predict_params` of a `trace` before this stage");
    const auto& sample = found->second.toTensor();
    const auto shape = shapes_of_arguments(model)[found - given.begin()].shape;
    return {{.name = name, .shape = shape, .dtype = dtype_name(sample.scalar_type())}, sample, sample.sizes().vec()};
  }

  std::optional<std::string> input_;
  std::optional<std::string> layout_;
  std::string channels_ = "RGB";
  std::shared_ptr<Steps> steps_ = std::make_shared<Steps>();
  std::optional<NameOrIndex> boxes_;
  Names stated_;
  std::string source_;
  std::vector<RecordedInput> inputs_;
};

}  // namespace

KILN_PLUGIN(Preprocess, "preprocess")

}  // namespace kiln::images
