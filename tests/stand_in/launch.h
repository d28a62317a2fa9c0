#pragma once

#include "tests/stand_in/threads.h"

// What the kernels call of the runtime, whose headers they cannot include beside threads.h.

namespace isotrain::stand_in {

/// `code` tells kernels apart. Both throw as the real platform.cuh does.
void launch_grid(void* stream, const void* code, Extent blocks, unsigned threads,
                 std::function<void()> kernel);
void launch_clear(void* memory, std::int64_t bytes, void* stream);

/// `bind` copies a kernel's arguments from their addresses, and returns what each thread runs.
using Binder = std::function<std::function<void()>(void** arguments)>;
void register_kernel(const void* code, Binder bind);

}  // namespace isotrain::stand_in
