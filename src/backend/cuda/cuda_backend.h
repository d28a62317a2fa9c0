#pragma once

#include "backend/backend.h"

namespace isotrain::cuda {

/// Whose kernels do the products, convolutions and attention.
enum class Multiplier : uint8_t {
  Portable,
  Vendor,
  UntriedVendor,  ///< to see the libraries' plans for shapes that are not computed in full
};

/// For what links the backend. The binaries reach it through backend/open_backend.h.
std::unique_ptr<Backend> open(int local_rank, Multiplier multiplier);

}  // namespace isotrain::cuda
