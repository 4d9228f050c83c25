#pragma once

// Calling a model that generates text, as a server does. Its inputs and outputs go by the ecosystem's names.

#include <map>
#include <string>

#include <kiln/data/examples.hpp>
#include <kiln/data/outputs.hpp>

namespace kiln {

/// What a call is for.
enum class Role : std::uint8_t {
  Other,
  Decoder,     ///< It takes tokens, a mask and a cache, which is empty at first, and gives logits and the longer cache.
  FirstStep,   ///< It takes tokens and an encoder's output, and gives logits and a cache.
  LaterSteps,  ///< It goes on from that cache.
};

/// Tells by the inputs.
Role role_of(const Examples& examples);

/// What a server keeps between the calls for one batch.
class Conversation {
 public:
  /// Takes the next tokens. Their mask has 0 for padding, and by default there is none.
  void add(const at::Tensor& ids, const at::Tensor& mask = {});
  /// The call that gives the model the tokens last added, with all that it has returned so far.
  Example next_call(const Examples& examples) const;
  /// Keeps the cache, or an encoder's output and its mask, of a call that has been made.
  void remember(const Example& call, const c10::IValue& outputs);

  /// The rows of the batch, or 0 before anything has been added or remembered.
  std::int64_t rows() const { return values_.empty() ? 0 : values_.begin()->second.size(0); }

 private:
  std::map<std::string, at::Tensor> values_;  ///< By the input that each is for.
};

/// The tensor of this name among a call's arguments or its outputs. Undefined if there is none.
at::Tensor argument_named(const Example& call, const std::string& name);
at::Tensor output_named(const c10::IValue& outputs, const std::string& name);

/// The outputs with zeros at the tokens that the call's `attention_mask` has for padding, which no server reads.
Leaves without_padding(const Example& call, const c10::IValue& outputs);

/// The same, on which drift is measured. Of a model with a cache that is only the logits, less the mean of each row,
/// which changes no probability.
Leaves what_a_server_reads(const Example& call, const c10::IValue& outputs);

/// Rows of token ids that a model is sure to take, made by repeating those of its first example.
at::Tensor some_tokens(const Examples& examples, std::int64_t rows, std::int64_t length);

}  // namespace kiln
