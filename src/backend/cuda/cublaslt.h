#pragma once

#include <cublasLt.h>

#include "backend/cuda/libraries.h"
#include "backend/cuda/owned.h"

namespace isotrain::cuda {

class CublasLt {
 public:
  CublasLt();

  /// See `Libraries::column_major_gemm`. Notes its algorithm in `choice`.
  Gemm product(const GemmShape& shape, EngineChoice& choice) const;

 private:
  Owned<cublasLtHandle_t> handle_;
};

}  // namespace isotrain::cuda
