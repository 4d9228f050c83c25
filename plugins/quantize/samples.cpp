#include "samples.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include <kiln/data/generation.hpp>
#include <kiln/kiln.hpp>

namespace kiln::quantize {
namespace {

constexpr std::int64_t longest_text = 128;
constexpr std::int64_t texts_in_a_prompt = 4;
// More make a step more efficient, and the cache larger.
constexpr std::int64_t texts_written_together = 64;

Example prompt_of(const at::Tensor& ids, const Examples& examples) {
  Conversation conversation;
  conversation.add(ids);
  return conversation.next_call(examples);
}

at::Tensor last_logits(const c10::IValue& outputs) {
  const auto logits = output_named(outputs, "logits");
  if (!logits.defined())
    throw Error("the model returns no `logits`, so it cannot generate text to calibrate on",
                "give `calibration`, or set `generated_tokens = 0`");
  return logits.select(1, -1).to(at::kFloat);
}

/// A model may have few positions, which only a call shows.
std::int64_t length_of_texts(const Context& context) {
  auto length = longest_text;
  for (; length > 1; length /= 2) {
    try {
      context.reference().run(prompt_of(some_tokens(context.examples(), 1, length), context.examples()));
      break;
    } catch (const std::exception&) {
      continue;
    }
  }
  return length;
}

/// Each text starts with a random token, so that together they cover what the model knows.
at::Tensor written_texts(const Context& context, std::int64_t count, std::int64_t length,
                         const at::Generator& generator) {
  const Model& model = context.reference();
  const auto vocabulary = last_logits(model.run(context.examples().all().front())).size(1);
  std::vector tokens{at::randint(vocabulary, {count, 1}, generator, at::kLong)};
  Conversation conversation;
  while (std::ssize(tokens) < length) {
    context.progress("generating text to calibrate on", tokens.size(), length);
    conversation.add(tokens.back());
    const auto call = conversation.next_call(context.examples());
    const auto outputs = model.call(call.entry, model.arguments(call));
    conversation.remember(call, outputs);
    const auto below = last_logits(outputs).softmax(1).cumsum(1);
    tokens.push_back(at::searchsorted(below, at::rand({count, 1}, generator)).clamp_max(vocabulary - 1));
  }
  return at::cat(tokens, 1);
}

}  // namespace

Samples samples_of(std::vector<Example> examples) {
  const auto count = std::ssize(examples);
  return {count, [examples = std::move(examples)](std::int64_t index) { return examples.at(index); }};
}

Samples samples_of(const Dataset& data) {
  return {data.batches(), [data](std::int64_t index) { return data.batch(index).example; }};
}

Samples varied_examples(const Context& context) {
  const auto drift_samples = context.drift_samples();
  auto all = drift_samples.examples;
  std::ranges::copy(drift_samples.variations, std::back_inserter(all));
  return samples_of(all);
}

std::vector<Example> generated_text(const Context& context, std::int64_t tokens) {
  const auto generator = at::detail::createCPUGenerator(context.seed());
  const auto length = length_of_texts(context);
  std::vector<Example> prompts;
  for (auto left = tokens > 0 ? std::max(tokens / length, 2 * texts_in_a_prompt) : texts_in_a_prompt; left > 0;
       left -= texts_written_together) {
    const auto texts = written_texts(context, std::min(left, texts_written_together), length, generator);
    for (const auto& ids : texts.split(texts_in_a_prompt)) prompts.push_back(prompt_of(ids, context.examples()));
  }
  return prompts;
}

}  // namespace kiln::quantize
