#pragma once

#include "pt2/call_spec.hpp"

namespace kiln::pt2 {

/// Makes the graph refuse inputs for which it was not exported, as `ExportedProgram.module()` does.
void insert_guards(graph::Graph& graph, const Program& program, const std::vector<Leaf>& leaves, const Values& values,
                   bool is_whole_model);

}  // namespace kiln::pt2
