#pragma once

#include <memory>

#include "backend/backend.h"

namespace isotrain::cuda {

/// A stream of the current device that does not synchronize with any other.
std::unique_ptr<Stream> open_stream();

}  // namespace isotrain::cuda
