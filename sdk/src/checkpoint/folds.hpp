#pragma once

#include <kiln/checkpoint/binding.hpp>
#include <kiln/model/reparametrization.hpp>

namespace kiln::binding {

/// The plain weight of a layer. Throws if neither the tensors nor the pipeline tell how it was computed.
at::Tensor folded(const Reparametrization& form, const std::vector<at::Tensor>& parts, const std::string& layer,
                  const StatedForms& stated);

}  // namespace kiln::binding
