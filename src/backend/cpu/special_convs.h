#pragma once

#include "backend/backend.h"
#include "ir/ops/conv.h"

namespace isotrain::cpu {

// Each returns nothing for a convolution that is not of its kind.

/// paired_conv.cpp: one that makes half a vector of channels, as one that makes two pixels at once.
Launch paired_convolution(const Conv& op, const Signature& tiles);

/// tap_conv.cpp: one over a map so small that most of each window is padding, which it leaves out.
Launch convolution_by_taps(const Conv& op, const Signature& tiles);

}  // namespace isotrain::cpu
