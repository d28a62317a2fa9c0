#pragma once

#include <memory>

#include "backend/backend.h"

namespace isotrain::cuda {

/// A stream of the current device that does not synchronize with any other.
/// If it `overlaps`, its graphs run the calls of a second thread on a parallel branch.
std::unique_ptr<Stream> open_stream(bool overlaps = false);

}  // namespace isotrain::cuda
