#include <format>

#include <kiln/onnx/pattern.hpp>

#include "pattern_term.hpp"

namespace kiln::onnx {

Pattern::Pattern() : Pattern(Term()) {}

Pattern::Pattern(double number) : Pattern(Term{.form = number}) {}

Pattern::Pattern(Term term) : term_(std::make_shared<const Term>(std::move(term))) {}

Pattern Pattern::named(std::string name) const {
  auto changed = *term_;
  changed.names.push_back(std::move(name));
  return Pattern(std::move(changed));
}

Pattern Pattern::output(std::size_t index) const {
  if (!std::holds_alternative<Term::OperatorPtr>(term_->form))
    throw Unsupported("its pattern asks for an output of something that is no `op`");
  // The names belong to the output that they were given to.
  return Pattern(Term{.form = term_->form, .output = index, .is_shared = term_->is_shared});
}

Pattern Pattern::shared() const {
  auto changed = *term_;
  changed.is_shared = true;
  return Pattern(std::move(changed));
}

Pattern Pattern::binary(const char* name, const Pattern& a, const Pattern& b) { return op(name, {a, b}); }

Pattern any_value(std::string name) {
  return Pattern(Pattern::Term{.form = Pattern::Term::AnyValue(), .names = {std::move(name)}});
}

Pattern any_constant(std::string name) {
  return Pattern(Pattern::Term{.form = Pattern::Term::AnyConstant(), .names = {std::move(name)}});
}

Pattern op(std::string name, std::vector<Pattern> inputs, Attributes attributes, std::string domain) {
  Pattern::Term::Operator wanted{std::move(name), std::move(domain), std::move(inputs), std::move(attributes)};
  return Pattern(Pattern::Term{.form = std::make_shared<const Pattern::Term::Operator>(std::move(wanted))});
}

Pattern one_of(std::vector<Pattern> choices) { return Pattern(Pattern::Term{.form = std::move(choices)}); }

Value Match::operator[](const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) throw Unsupported(std::format("the match has no value named `{}`", name));
  // What was a Python number is a tensor of one type by now.
  return found->second.exists() ? as_tensor(found->second) : found->second;
}

const Node& Match::node(const std::string& name) const {
  const Node* producer = graph_->producer((*this)[name]);
  if (!producer) throw Unsupported(std::format("no node computes the value named `{}`", name));
  return *producer;
}

}  // namespace kiln::onnx
