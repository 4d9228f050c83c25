#include <format>

#include <kiln/stage/context.hpp>

namespace kiln {

const Examples& Candidate::examples() const {
  return artifact_runs && artifact->examples() ? *artifact->examples() : context.examples();
}

c10::IValue Candidate::run(const Example& example) const {
  const auto arguments = context.model().arguments(example);
  return artifact_runs ? artifact->run(arguments) : context.model().call(example.entry, arguments);
}

std::function<void()> Candidate::prepare(const Example& example) const {
  const auto arguments = context.model().arguments(example);
  if (artifact_runs) return artifact->prepare(arguments);
  return context.model().prepare(example.entry, arguments);
}

Check::Check(std::string name, std::function<void(const Artifact&)> inspect)
    : run([name = std::move(name), inspect = std::move(inspect)](const Candidate& candidate) {
        try {
          if (candidate.artifact) inspect(*candidate.artifact);
        } catch (const std::exception& error) {
          throw VerificationError(std::format("the check `{}` failed: {}", name, explain(error)));
        }
        return Measures();
      }),
      suits_any_call(true) {}

}  // namespace kiln
