#include "generating.hpp"

#include <ATen/ATen.h>

namespace kiln::save {
namespace {

constexpr int steps_to_generate = 3;

/// Makes so many calls, and after each adds the tokens that the artifact likes best.
void generate(Conversation& conversation, int calls, const Examples& examples, const Generating::Compare& compare) {
  for (int made = 0; made < calls; ++made) {
    const auto call = conversation.next_call(examples);
    const auto outputs = compare(call);
    const auto logits = outputs ? output_named(*outputs, "logits") : at::Tensor();
    if (!outputs || !logits.defined()) return;
    conversation.remember(call, *outputs);
    conversation.add(logits.slice(1, -1).argmax(-1));
  }
}

/// The masks of one token, of a longer prompt, and of a batch that is padded on the left.
std::vector<at::Tensor> prompt_masks() {
  return {at::ones({1, 1}), at::ones({1, 11}), at::arange(7).ge(at::tensor({0, 3, 6}).unsqueeze(1))};
}

}  // namespace

void Generating::go_through(const Examples& examples, const Compare& compare) {
  switch (role_of(examples)) {
    case Role::Decoder:
      for (const auto& mask : prompt_masks()) {
        Conversation conversation;
        conversation.add(some_tokens(examples, mask.size(0), mask.size(1)), mask);
        generate(conversation, 1 + steps_to_generate, examples, compare);
      }
      return;
    case Role::FirstStep:
      for (std::int64_t length = 1; auto& conversation : encoded_) {
        conversation.add(some_tokens(examples, conversation.rows(), std::exchange(length, 4)));
        generate(conversation, 1, examples, compare);
      }
      has_taken_first_step_ = true;
      return;
    case Role::LaterSteps:
      for (auto& conversation : encoded_)
        generate(conversation, has_taken_first_step_ ? steps_to_generate : 0, examples, compare);
      return;
    case Role::Other: return;
  }
}

void Generating::note(const Example& call, const c10::IValue& outputs) {
  if (output_named(outputs, "last_hidden_state").defined()) encoded_.emplace_back().remember(call, outputs);
}

}  // namespace kiln::save
