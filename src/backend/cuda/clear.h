#pragma once

namespace isotrain::cuda {

inline constexpr unsigned kClearingThreads = 256;

/// For a graph's node: a kernel of one block, which takes an address and the `size_t` of bytes to
/// clear there.
void* clear_kernel();

}  // namespace isotrain::cuda
