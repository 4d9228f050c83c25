#include <kiln/format/format.hpp>
#include <kiln/stage/context.hpp>

namespace kiln {

std::vector<EntryPoint> Format::entry_points(const Context& context) const { return {context.entry_point()}; }

}  // namespace kiln
