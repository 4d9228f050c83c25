#pragma once

#include <kiln/model/channels.hpp>

namespace kiln::shrink {

/// For each channel, why the outputs need it. Those that have no reason can go.
Names reasons_to_keep(const ChannelMap& map);

/// The channels that some layer has stopped making or reading, by weights that are all zero.
std::vector<bool> pruned_somewhere(const ChannelMap& map);

}  // namespace kiln::shrink
