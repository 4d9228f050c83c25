#pragma once

#include <format>
#include <string>

#include <gmock/gmock.h>

#include <kiln/kiln.hpp>
#include <kiln/testing.hpp>

namespace kiln::testing {

inline std::string stage(const std::string& use, const std::string& options = {}) {
  return std::format("[[stage]]\nuse = '{}'\n{}\n", use, options);
}

inline at::Tensor outputs_of(const Model& model, const at::Tensor& x) { return model.call({}, {x}).toTensor(); }

/// What the tiny model computes, with LibTorch's operators alone.
inline at::Tensor by_hand(const Model& model, const at::Tensor& x) {
  const auto layer = [&](const std::string& name, const at::Tensor& input) {
    return at::linear(input, model.weight(name + ".weight").effective(), model.weight(name + ".bias").effective());
  };
  return layer("head", layer("hidden", x).tanh());
}

inline double number_in(const Trial& trial, const std::string& metric) {
  const Literal* value = find(trial.metrics, metric);
  if (!value) throw Error("there is no metric " + metric);
  return std::stod(to_string(*value));
}

inline void expect_refusal(const std::string& stages, Status status, const std::string& words) {
  EXPECT_THAT([&] { run_on_tiny_model(stages); }, ::testing::Throws<Error>(::testing::AllOf(
                                                      ::testing::Property(&Error::status, status),
                                                      ::testing::Property(&Error::what, ::testing::HasSubstr(words)))));
}

}  // namespace kiln::testing
