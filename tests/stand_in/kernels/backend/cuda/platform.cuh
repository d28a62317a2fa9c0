#pragma once

// Takes the place of src/backend/cuda/platform.cuh, so that the host's compiler can build the CUDA
// kernels and the stand-in can run them.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "tests/stand_in/float16.h"
#include "tests/stand_in/launch.h"
#include "tests/stand_in/traffic.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): these are CUDA's names
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

using dim3 = isotrain::stand_in::Extent;
inline const dim3& threadIdx = isotrain::stand_in::position().thread;
inline const dim3& blockIdx = isotrain::stand_in::position().block;
inline const dim3& gridDim = isotrain::stand_in::position().blocks;

inline void __syncthreads() { isotrain::stand_in::wait_for_block(); }

inline void __syncwarp() { isotrain::stand_in::wait_for_warp(); }

template <class T>
[[gnu::always_inline]] inline T __shfl_xor_sync(unsigned /*mask*/, T value, int distance) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = isotrain::stand_in::exchange_in_warp(bits, distance);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

inline unsigned __ballot_sync(unsigned mask, bool holds) {
  unsigned votes = (holds ? 1U : 0U) << threadIdx.x % 32;
  for (int distance = 1; distance < 32; distance *= 2)
    votes |= __shfl_xor_sync(mask, votes, distance);
  return votes;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }

/// There is none for floats, so a kernel that wants one does not compile.
inline void atomicAdd(unsigned long long* total, unsigned long long term) { *total += term; }
inline void atomicMax(unsigned* largest, unsigned term) { *largest = std::max(*largest, term); }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace isotrain::cuda {

template <DType kType>
class Float16 {
 public:
  Float16() = default;
  explicit Float16(float value) : bits_(stand_in::to_16_bits(kType, value)) {}
  explicit operator float() const { return stand_in::from_16_bits(kType, bits_); }

 private:
  std::uint16_t bits_;
};

using Bf16 = Float16<DType::BF16>;
using Fp16 = Float16<DType::F16>;

inline void touch(const void* memory, int bytes, bool writes) {
#ifdef CHECK_PACKS
  if (std::bit_cast<std::uintptr_t>(memory) % bytes != 0) __builtin_trap();
#endif
  if (stand_in::counts_traffic) stand_in::note_access(memory, bytes, writes);
}

inline void store_at_once(void* to, const std::array<std::uint32_t, 4>& words) {
  struct alignas(16) Aligned {
    std::array<std::uint32_t, 4> words;
  };
  *static_cast<Aligned*>(to) = {words};
}

template <class T>
std::uint32_t greater_mask(std::uint32_t first, std::uint32_t second) {
  using Elements = std::array<T, 4 / sizeof(T)>;
  constexpr std::uint32_t kAll = ~0U >> (32 - 8 * sizeof(T));
  std::uint32_t mask = 0;
  for (size_t i = 0; i < 4 / sizeof(T); ++i) {
    if (static_cast<float>(std::bit_cast<Elements>(first)[i]) >
        static_cast<float>(std::bit_cast<Elements>(second)[i]))
      mask |= kAll << 16 * i;
  }
  return mask;
}

using stand_in::dynamic_shared_memory;

template <class... Arguments, size_t... kAt>
stand_in::KernelCode code_of(void (*kernel)(Arguments...), std::index_sequence<kAt...> /*at*/) {
  static_assert((sizeof(Arguments) + ...) <= 4096, "CUDA's limit on a kernel's arguments");
  static_assert((std::is_trivially_copyable_v<Arguments> && ...));
  static constexpr std::array kBytes{sizeof(Arguments)...};
  return {reinterpret_cast<void*>(kernel),
          [](void* address, const void* const* arguments) {
            reinterpret_cast<decltype(kernel)>(address)(
                *static_cast<const Arguments*>(arguments[kAt])...);
          },
          kBytes};
}

template <class... Arguments>
void launch_with_shared_memory(void (*kernel)(Arguments...), dim3 blocks, dim3 threads,
                               size_t shared_bytes, void* stream, Arguments... arguments) {
  const void* const addresses[] = {&arguments...};
  stand_in::launch_grid(stream, code_of(kernel, std::index_sequence_for<Arguments...>()),
                        {blocks, threads.x, shared_bytes}, addresses);
}

template <class... Arguments>
void* handle_of_kernel(void (*kernel)(Arguments...)) {
  stand_in::register_kernel(code_of(kernel, std::index_sequence_for<Arguments...>()));
  return reinterpret_cast<void*>(kernel);
}

inline void clear_bytes(void* memory, std::int64_t bytes, void* stream) {
  stand_in::launch_clear(memory, bytes, stream);
}

}  // namespace isotrain::cuda
