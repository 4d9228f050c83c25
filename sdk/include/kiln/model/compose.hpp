#pragma once

// Putting several models together as one.

#include <map>
#include <string>
#include <vector>

#include <kiln/model/model.hpp>

namespace kiln {

/// Models by the names of the layers that they are to become. They must all be in one mode and on one device.
using NamedModels = std::map<std::string, Model>;

/// The model that has `parts` as its layers, and the methods of a TorchScript source, such as:
///
///     def forward(self, x):
///         return (self.first(x) + self.second(x)) / 2
///
/// A weight gets its part's name as a prefix, and keeps its ties, its mask and its encoding. A method whose arguments
/// are named as a part's are takes the inputs that the part's file records. If there are
/// `inputs`, they describe those of `forward`. Throws if the source does not compile.
Model compose(const NamedModels& parts, const std::string& source, const std::vector<RecordedInput>& inputs = {});

}  // namespace kiln
