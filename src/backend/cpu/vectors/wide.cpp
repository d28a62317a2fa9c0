#include "backend/cpu/vectors/outside.h"

#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC push_options
#pragma GCC target("avx512f,avx512vl,avx512dq,avx512bw")
#define ISOTRAIN_LANES 16
#define ISOTRAIN_VECTORS wide_vectors
#include "backend/cpu/vectors/all.h"
#pragma GCC pop_options

const isotrain::cpu::VectorKernels& isotrain::cpu::wide_kernels() { return wide_vectors::kKernels; }
#else
const isotrain::cpu::VectorKernels& isotrain::cpu::wide_kernels() { return narrow_kernels(); }
#endif
