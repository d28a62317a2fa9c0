#pragma once

#include <cstdint>

// The bytes that the kernels really touch. Within a launch each counts once as it is read, and once
// as it is written; to read back what the launch has just written is free.

namespace isotrain::stand_in {

/// Only under STAND_IN_COUNTS, since it is slow.
extern const bool counts_traffic;  // NOLINT(readability-identifier-naming): it is set at the start

void note_access(const void* memory, std::int64_t bytes, bool writes);

/// Adds what has been noted to the counts.
void end_launch();

}  // namespace isotrain::stand_in
