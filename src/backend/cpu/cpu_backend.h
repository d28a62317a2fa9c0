#pragma once

#include "backend/backend.h"

namespace isotrain::cpu {

/// A backend that runs every kernel as soon as it is given.
std::unique_ptr<Backend> open();

/// Any backend runs these on the host's memory.
Launch compile(const Kernel& kernel);

}  // namespace isotrain::cpu
