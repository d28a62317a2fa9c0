#pragma once

/// Marks a formula that is written once, for the host and for CUDA kernels. A constexpr function
/// needs no mark.
#ifdef __CUDACC__
#define ISOTRAIN_HOST_DEVICE __host__ __device__
#else
#define ISOTRAIN_HOST_DEVICE
#endif

/// The same for one that must become part of its caller's loop.
#define ISOTRAIN_INLINE ISOTRAIN_HOST_DEVICE inline __attribute__((always_inline))

/// Before a short loop of a fixed length, whose arrays must become registers.
#if defined(__CUDA_ARCH__) || (defined(__clang__) && !defined(__CUDACC__))
#define ISOTRAIN_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__) || defined(ISOTRAIN_KEEP_LOOPS)
#define ISOTRAIN_UNROLL
#else
#define ISOTRAIN_UNROLL _Pragma("GCC unroll 16")
#endif
