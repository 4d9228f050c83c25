#pragma once

// What `${env.NAME}` holds may be a credential, so kiln shows it only as part of a file's path.

#include <string>
#include <vector>

#include <kiln/stage/events.hpp>

#include "document/document.hpp"

namespace kiln {

/// A setting's value, with `${env.NAME}` wherever it took text from the environment.
Literal concealed_literal(const Setting& setting);

/// The texts that a job took from the environment.
class Secrets {
 public:
  Secrets() = default;
  explicit Secrets(const Setting& document);

  /// Says that a setting is a file's path, and so no secret.
  void allow(const Setting& path);

  // Each puts `${env.NAME}` in the place of its value.
  std::string hidden_in(std::string text) const;
  Literal hidden_in(Literal value) const;
  Event hidden_in(Event event) const;

 private:
  struct Secret {
    Span span;
    std::string value;
    std::string stand_in;
  };

  void gather(const Setting& setting);

  std::vector<Secret> secrets_;  ///< The longest first.
};

}  // namespace kiln
