#pragma once

#include <cublasLt.h>

#include "backend/cuda/libraries.h"
#include "backend/cuda/owned.h"

namespace isotrain::cuda {

class CublasLt {
 public:
  CublasLt();

  /// As a `Gemm`, with a bias for each row of c or with null.
  using BiasedGemm = std::function<void(const void* a, const void* b, const void* bias, void* c,
                                        void* workspace, void* stream)>;

  /// As in BLAS, `Matrix::stride` leads from one column to the next. Notes its algorithm in
  /// `choice`.
  BiasedGemm product(const GemmShape& shape, bool has_bias, EngineRequest& choice) const;

 private:
  Owned<cublasLtHandle_t> handle_;
};

}  // namespace isotrain::cuda
