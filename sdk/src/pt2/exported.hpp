#pragma once

#include <map>
#include <string>

#include "model/architecture.hpp"
#include "pt2/program.hpp"

namespace kiln::pt2 {

/// The architecture in a .pt2. Its tree only holds the weights: a layer's `forward` is imported when it is asked for.
class Exported final : public Architecture {
 public:
  explicit Exported(Program program);

  const Program& program() const { return program_; }

  Names methods(const std::string& layer) const override;
  std::vector<c10::Argument> signature(const std::string& layer, const std::string& name) const override;
  graph::Method method(const std::string& layer, const std::string& name) const override;
  std::vector<RecordedInput> recorded_inputs(const std::string& layer, const std::string& name) const override;
  SizeLimits size_limits(const std::string& layer, const std::string& name) const override;
  std::vector<Weight> weights() const override;
  bool is_native() const override { return false; }

 private:
  const graph::Method& imported(const std::string& layer) const;

  Program program_;
  mutable std::map<std::string, graph::Method> imported_;
};

}  // namespace kiln::pt2

namespace kiln {

std::shared_ptr<const Architecture> load_pt2(const Bytes& file);

}  // namespace kiln
