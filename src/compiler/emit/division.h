#pragma once

#include "compiler/emit/microbatch.h"

namespace isotrain {

/// How a CPU's threads divide a node. Usually each takes its own grains, or its own rows of each
/// kernel if the grains are too few.
struct Division {
  enum class By : uint8_t {
    Grains,
    Slices,   ///< side by side, since each kernel divides badly
    Weights,  ///< each takes a part of a gradient for all grains, and those sums stay with it
    Nodes,    ///< it divides badly, and may wait to run beside another of equal `flops`
  };

  Division(const Microbatch& microbatch, const Node& node, int slices);

  By by = By::Grains;
  double flops = 0;
};

}  // namespace isotrain
