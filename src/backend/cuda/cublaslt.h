#pragma once

#include <cublasLt.h>

#include "backend/cuda/libraries.h"
#include "backend/cuda/owned.h"

namespace isotrain::cuda {

class CublasLt {
 public:
  CublasLt();

  /// As in BLAS, `Matrix::stride` leads from one column to the next. Notes its algorithm in
  /// `choice`.
  Gemm product(const GemmShape& shape, EngineChoice& choice) const;

 private:
  Owned<cublasLtHandle_t> handle_;
};

}  // namespace isotrain::cuda
