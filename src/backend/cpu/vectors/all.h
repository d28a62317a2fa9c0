#pragma once

#include "backend/cpu/vectors/attention.h"
#include "backend/cpu/vectors/gelu.h"
#include "backend/cpu/vectors/winograd.h"

namespace isotrain::cpu::ISOTRAIN_VECTORS {

inline constexpr VectorKernels kKernels{kLanes, attention, gelu_forward, gelu_gradient, winograd};

}  // namespace isotrain::cpu::ISOTRAIN_VECTORS
