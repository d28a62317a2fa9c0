#pragma once

#include <span>

#include "tests/stand_in/threads.h"

// What the kernels call of the runtime, whose headers they cannot include beside threads.h.

namespace isotrain::stand_in {

/// What the runtime knows of a kernel. Like CUDA, it copies the arguments as bytes.
struct KernelCode {
  void* address;
  void (*call)(void* address, const void* const* arguments);
  std::span<const size_t> argument_bytes;
};

/// Both throw as the real platform.cuh does.
void launch_grid(void* stream, const KernelCode& kernel, const Grid& grid,
                 const void* const* arguments);
void launch_clear(void* memory, std::int64_t bytes, void* stream);

/// Lets a graph's node name the kernel by its address.
void register_kernel(const KernelCode& kernel);

}  // namespace isotrain::stand_in
