#pragma once

// All that this folder's kernels use from outside it. It is included before the instruction set is
// widened, so that no function that other files share is compiled with AVX-512.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "backend/common/formulas.h"
#include "backend/cpu/vectors/kernels.h"
