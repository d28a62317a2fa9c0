#pragma once

#include "backend/common/kernel_table.h"
#include "compiler/scratch/attention.h"
#include "compiler/scratch/winograd.h"
#include "ir/ops/conv.h"
#include "ir/ops/gelu.h"

namespace isotrain::cpu {

/// The kernels that are written in explicit vectors. The other headers of this folder hold them,
/// and are compiled once for each width. All widths give the same bits: no sum runs across a
/// vector.
struct VectorKernels {
  int lanes;
  void (*attention)(const Attention&, const Call&);
  void (*gelu_forward)(const Gelu&, const Call&);
  void (*gelu_gradient)(const GeluGradient&, const Call&);
  /// For a convolution that has a `WinogradTiling`.
  void (*winograd)(const Conv&, const Call&);
};

/// With vectors of 8 floats, which every supported processor has.
const VectorKernels& narrow_kernels();

/// With AVX-512, which the processor must have.
const VectorKernels& wide_kernels();

/// Those of the instruction set that oneDNN uses, and that the environment records.
const VectorKernels& vector_kernels();

}  // namespace isotrain::cpu
