#pragma once

#include <map>
#include <string>

#include <kiln/mapped_file.hpp>

namespace kiln::binding {

/// The extra files of a TorchScript file or a .pt2.
std::map<std::string, Bytes> stored_along(const Bytes& model_file);

}  // namespace kiln::binding
