#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <kiln/model/model.hpp>

namespace kiln::quantize {

/// What a model does with one of its parameters of two or more dimensions.
struct Usage {
  std::string weight;
  std::string kind;  ///< The PyTorch layer that computes the same, such as "Linear". Empty if none with a kernel does.
  std::int64_t output_axis = 0;
  std::string obstacle;  ///< Why it cannot be quantized, or nothing.
  std::string bias;      ///< The weight that its layer adds, if it is always the same.
};

/// How the weights are to be stored. Each of LibTorch's kernels packs its own copy, whereas blocks serve any use.
enum class Form : std::uint8_t { Kernels, Blocks };

/// In the order of the weights. Those that no method reads are left out.
std::vector<Usage> survey(const Model& model, const EntryPoint& entry, Form form);

/// Also notes the obstacles that lie in the weights themselves.
std::vector<Usage> in_order_of_weights(const Model& model, std::map<std::string, Usage> usages);

/// Whether a table is also the weight of a linear layer, or the other way round, with the same rows.
bool is_table_and_head(const Usage& usage, const std::vector<Usage>& all, const Model& model);

/// What `exclude` calls a weight: its layer or, at the top of the model, its own name.
std::string label_of(const std::string& weight);

}  // namespace kiln::quantize
