#pragma once

/// Marks a formula that is written once, for the host and for CUDA kernels. A constexpr function
/// needs no mark.
#ifdef __CUDACC__
#define ISOTRAIN_HOST_DEVICE __host__ __device__
#else
#define ISOTRAIN_HOST_DEVICE
#endif
