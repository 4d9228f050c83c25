#pragma once

// Which slices of a model's weights belong to one channel, and so can only be removed together.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <kiln/model/model.hpp>

namespace kiln {

/// For each index along an axis, the number of its channel. Layers that meet in a sum, say, have the same numbers.
using Channels = std::vector<std::size_t>;

/// The channels of one entry point, as `map_channels` finds them.
struct ChannelMap {
  /// One call of a convolution or a linear layer.
  struct Layer {
    std::string weight;
    std::string bias;  ///< Empty if it has none.
    std::int64_t output_axis = 0;
    std::int64_t groups = 1;
    Channels inputs;
    Channels outputs;
    /// The value that each input is proven to hold, whatever the model is given. NaN where there is none.
    at::Tensor constants;
    bool is_padded = false;  ///< If so, a constant input has another effect at the borders.
    bool can_take_bias = false;
    std::size_t position = 0;  ///< That of its node in the graph.

    /// Such a layer passes each channel on by itself, so its outputs have the channels of its inputs.
    bool is_depthwise() const { return groups > 1 && groups == std::ssize(inputs); }
    /// A tensor of the weight's shape, viewed as groups, outputs, inputs and the elements of a filter.
    at::Tensor by_group(const at::Tensor& tensor) const;
  };

  /// A weight with one value for each channel, such as a bias or a norm's gain.
  struct Vector {
    std::string weight;
    std::int64_t axis = 0;
    Channels channels;
  };

  /// A node that states or reads the size of an axis of channels, or the number of their groups.
  struct Count {
    std::size_t position = 0;
    std::int64_t axis = 0;
    Channels channels;
  };

  Model model;  ///< The one that was mapped, with fewer operators in place.
  std::vector<Layer> layers;
  std::vector<Vector> vectors;
  std::vector<Count> counts;
  Names obstacles;  ///< For each channel, why it cannot be removed, or nothing.
};

/// Follows the channels through a specialised model. The example gives the shapes, and the values of constants.
ChannelMap map_channels(Model model, const Example& example);

/// The model with only the channels that are `kept`. What a constant channel gave its readers goes into their biases.
/// A grouped layer must keep equally many in each group, or none.
Model with_only(const std::vector<bool>& kept, const ChannelMap& map);

}  // namespace kiln
