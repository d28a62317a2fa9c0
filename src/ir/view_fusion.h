#pragma once

#include "ir/graph.h"

namespace isotrain {

/// Lets maps read through the views before them, and adds the gradients of a value's views without
/// padding each. No bit changes.
void fuse_views(Graph& graph);

/// Whether a node's result is an activation with the very bytes of its one input.
bool only_reshapes(const Graph& graph, const Node& node);

}  // namespace isotrain
