#pragma once

#include <cublasLt.h>

#include "backend/cuda/owned.h"
#include "backend/cuda/trials/trials.h"

namespace isotrain::cuda {

class CublasLt {
 public:
  /// `trials` must outlive it.
  explicit CublasLt(Trials& trials);

  /// Whether its products may go wrong beside other kernels, on a GPU with this major number.
  static bool needs_gpu_to_itself(int architecture);

  /// As in BLAS, `Matrix::stride` leads from one column to the next. Notes its algorithm in
  /// `choice`. Returns nothing if there is no right one with a bias, and throws if there is none
  /// without.
  BiasedGemm product(const GemmShape& shape, bool has_bias, EngineRequest& choice) const;

 private:
  Owned<cublasLtHandle_t> handle_;
  Trials& trials_;
};

}  // namespace isotrain::cuda
