#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "backend/cuda/check.h"

namespace isotrain::cuda {

// All that the kernels take from the CUDA runtime. The stand-in has its own version of this file.

using Bf16 = __nv_bfloat16;
using Fp16 = __half;

/// Marks a read or a write of a tensor. Only the stand-in takes note.
__device__ inline void touch(const void* /*memory*/, int /*bytes*/, bool /*writes*/) {}

/// One store. The compiler splits a plain assignment of 16 bytes in four.
__device__ inline void store_at_once(void* to, const std::array<std::uint32_t, 4>& words) {
  __stwb(static_cast<uint4*>(to), uint4{words[0], words[1], words[2], words[3]});
}

/// Takes two words as elements of T, and sets all bits of each element that is greater in the
/// first.
template <class T>
__device__ std::uint32_t greater_mask(std::uint32_t first, std::uint32_t second) {
  if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(first) > std::bit_cast<T>(second) ? ~0U : 0U;
  } else {
    using Pair = std::conditional_t<std::is_same_v<T, Bf16>, __nv_bfloat162, __half2>;
    return __hgt2_mask(reinterpret_cast<const Pair&>(first), reinterpret_cast<const Pair&>(second));
  }
}

/// As much as the block's launch has asked for.
__device__ inline void* dynamic_shared_memory() {
  extern __shared__ uint4 words[];
  return words;
}

template <class... Arguments>
void launch_with_shared_memory(void (*kernel)(Arguments...), dim3 blocks, dim3 threads,
                               size_t shared_bytes, void* stream, Arguments... arguments) {
  kernel<<<blocks, threads, shared_bytes, static_cast<cudaStream_t>(stream)>>>(arguments...);
  check(cudaGetLastError(), "a kernel's launch");
}

/// By which a graph's node names it.
template <class... Arguments>
void* handle_of_kernel(void (*kernel)(Arguments...)) {
  return reinterpret_cast<void*>(kernel);
}

inline void clear_bytes(void* memory, std::int64_t bytes, void* stream) {
  check(cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(stream)), "cudaMemsetAsync");
}

}  // namespace isotrain::cuda
