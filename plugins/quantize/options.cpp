#include "options.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <set>

#include <kiln/compression.hpp>
#include <kiln/kiln.hpp>

namespace kiln::quantize {
namespace {

bool has_engine(at::QEngine engine) { return std::ranges::count(at::Context::supportedQEngines(), engine) > 0; }

}  // namespace

bool is_table(std::string_view type) { return type == "Embedding" || type == "EmbeddingBag"; }

bool is_convolution(std::string_view type) { return type == "Conv1d" || type == "Conv2d" || type == "Conv3d"; }

bool has_kernel(std::string_view type) {
  static const std::set<std::string_view> products{"Linear", "LSTM", "GRU", "LSTMCell", "GRUCell", "RNNCell"};
  return is_table(type) || products.contains(type);
}

bool Options::takes(std::string_view type) const {
  if (is_blockwise()) return type == "Linear" || type == "Embedding" || is_convolution(type);
  return is_static() ? type == "Linear" || is_convolution(type) : is_table(type) == (dtype == "quint8");
}

void Options::declare(Declaration& stage) {
  stage
      .option("dtype", dtype,
              "qint8 and float16 take linear and recurrent layers, and quint8 embeddings. int4 and int8 store linear "
              "layers and embeddings in blocks.")
      .choices({"qint8", "float16", "quint8", "int4", "int8"});
  stage.option("qconfig_spec", spec,
               "The layers to quantize: types, names or globs. Without it, all that `dtype` takes.");
  stage.option("exclude", exclude, "The layers to leave in float: types, names or globs.");
  stage.option(
      "per_channel", per_channel,
      "qint8: a scale for each output channel, not one for the whole weight. Static mode has that by default.");
  stage.option("smooth", smooths,
               "qint8: move the outliers of a linear layer's input into its weight, and give that input all 8 bits. "
               "Static mode does that by default.");
  stage
      .option("engine", engine,
              "The kernels that verify the model; qnnpack where there is no x86. A loader uses its own.")
      .choices({"x86", "fbgemm", "qnnpack"});
  stage.option("mode", mode, "Whether activations are quantized as they come, or by ranges from `calibration`.")
      .choices({"dynamic", "static"});
  stage.option("calibration", calibration, "Real inputs by name, for static mode, `smooth`, blocks and `max_error`.")
      .reads();
  stage.choice("data_source", source, "calibration", "What reads `calibration`, if its extension does not tell.");
  stage
      .option("percentile", percentile,
              "Static: where an activation's range ends, such as 99.99. Without it, at the extremes.")
      .range(50, 100);
  stage.option("symmetric", is_symmetric, "Static: signed activations with a zero point of 0, as TensorRT requires.");
  stage.option("block_size", block_size, "int4 and int8: how many weights share a scale, as a power of 2.")
      .range(16, 256);
  stage.option("accuracy_level", accuracy_level,
               "int4 and int8: ONNX Runtime multiplies in int8 at level 4, and in float32, more slowly, at level 1.");
  stage
      .option("generated_tokens", generated_tokens,
              "int4: how much text a language model generates to calibrate on, if there is no `calibration`.")
      .range(0, 1e7);
  stage.option("max_bits", max_bits, "int4: give the most sensitive layers 8 bits, up to this average with the scales.")
      .range(4, 32);
  stage.option("min_bits", min_bits, "int4: spend this average even where `max_error` would need less.").range(4, 32);
  stage
      .option("max_error", max_error,
              "Leave the most sensitive layers in float, or for int4 give them 8 bits, until the drift is within this.")
      .range(0);
}

void Options::check(Review& review) {
  check_mode(review);
  check_blocks(review);
  check_engine(review);
  if (calibration) source->check_path(review, "calibration", *calibration);
  if (std::isinf(max_error.value_or(0)))
    review.error("max_error", "an infinite `max_error` can stop no model", "give the most that is acceptable");
  if (per_channel && dtype == "float16") review.error("per_channel", "float16 has no scales", "remove `per_channel`");
  for (const auto& entry : spec.value_or(Names())) {
    const auto type = without_package(entry);
    if (!has_kernel(type) || takes(type)) continue;
    review.error("qconfig_spec", std::format("{} cannot be quantized to {}", type, dtype),
                 std::format("give it a `quantize` stage of its own, with `dtype = \"{}\"`",
                             is_table(type) ? "quint8" : "qint8"));
  }
}

void Options::check_mode(Review& review) {
  if ((is_static() || smooths) && !review.is_set("per_channel")) per_channel = true;
  if (is_static() && !review.is_set("smooth")) smooths = per_channel;
  if (is_static() && !calibration)
    review.error("mode", "static mode needs `calibration`", "name a file with a few hundred real inputs");
  if (is_static() && dtype != "qint8") review.error("dtype", "static mode has only qint8", "remove `dtype`");
  if (!is_static() && smooths && dtype != "qint8") review.error("smooth", "`smooth` is only for qint8", "remove it");
  if (smooths && !per_channel)
    review.error("per_channel", "`smooth` needs a scale for each channel", "remove one of the two");
  if (is_static()) {
    review.provides("static int8");
    return;
  }
  const bool is_data_unused = calibration && !max_error && !smooths && !is_blockwise();
  for (const auto& [option, is_unused] : {std::pair{"percentile", percentile.has_value()},
                                          {"symmetric", is_symmetric},
                                          {"calibration", is_data_unused}}) {
    if (!is_unused) continue;
    review.error(option, "dynamic mode would not use this", is_blockwise() ? "remove it" : R"(set mode = "static")");
    return;
  }
}

void Options::check_blocks(Review& review) const {
  for (const auto* option : {"block_size", "accuracy_level"}) {
    if (review.is_set(option) && !is_blockwise())
      review.error(option, std::format("{} has no blocks", dtype), R"(set dtype = "int8" or "int4", or remove this)");
  }
  for (const auto* option : {"min_bits", "max_bits", "generated_tokens"}) {
    if (review.is_set(option) && dtype != "int4")
      review.error(option, std::format("`{}` is only for int4", option), R"(set dtype = "int4", or remove this)");
  }
  if (min_bits && (!max_error || min_bits > max_bits.value_or(*min_bits)))
    review.error("min_bits", "`min_bits` needs a `max_error`, and cannot exceed `max_bits`",
                 "for a size alone, use `max_bits`");
  if (review.is_set("per_channel") && is_blockwise())
    review.error("per_channel", "blocks have scales of their own", "remove `per_channel`");
  if (!std::has_single_bit(static_cast<std::uint64_t>(block_size)))
    review.error("block_size", "ONNX Runtime takes only a power of 2", "give 16, 32, 64, 128 or 256");
  if (accuracy_level != 1 && accuracy_level != 4)
    review.error("accuracy_level", "`accuracy_level` takes 1 or 4", "give 1 for float32, or 4 for int8");
}

void Options::check_engine(Review& review) {
  if (engine != "qnnpack" && !has_engine(at::QEngine::X86)) engine = "qnnpack";
  if (engine == "qnnpack" && !has_engine(at::QEngine::QNNPACK))
    review.error("engine", "this LibTorch has no qnnpack", "use \"x86\", or another LibTorch");
  if (engine == "qnnpack" && dtype == "float16")
    review.error("dtype", "the qnnpack engine has no float16 kernels", "use \"qint8\", the x86 engine, or `amp-init`");
}

}  // namespace kiln::quantize
