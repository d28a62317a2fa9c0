#pragma once

#include "backend/backend.h"

namespace isotrain::cuda {

/// Which kernels compute the GEMMs, convolutions and attention.
enum class Multiplier : uint8_t {
  Portable,
  Vendor,
  UntriedVendor,  ///< to see the libraries' plans for shapes that are not computed in full
};

/// Opens the backend in a program that links it. The binaries load it through
/// backend/open_backend.h.
std::unique_ptr<Backend> open(int local_rank, Multiplier multiplier);

}  // namespace isotrain::cuda
