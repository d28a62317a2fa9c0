#pragma once

#include <optional>

#include "ir/ops/batched.h"
#include "ir/ops/conv.h"

namespace isotrain {

/// One call of a GPU's library that does the work of one slice for all grains of `op`, whose
/// operands are `all`. It exists for most products on tensor cores. The backend takes it only with
/// an engine that gives each grain the bits of its own call.
std::optional<Kernel> merged_grains(const Batched& op, const Signature& all);

inline std::optional<Kernel> merged_grains(const Kernel& kernel) {
  const Batched* batched = as_batched(kernel);
  return batched != nullptr ? merged_grains(*batched, kernel.tiles) : std::nullopt;
}

/// The convolution of a plain, a fused or a grouped one. Null for any other op.
const Conv* pass_of(const Op* op);

}  // namespace isotrain
