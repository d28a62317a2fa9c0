#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include "ir/op.h"
#include "ir/scratch/product.h"

namespace isotrain::cpu {

/// A row-major matrix with `stride` elements from row to row, or those of its rows that are
/// `picked`.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;
  const int64_t* picked = nullptr;
  bool transposed = false;

  T* row(int64_t i) const { return data + (picked != nullptr ? picked[i] : i) * stride; }
  Rows transpose() const { return {data, stride, picked, !transposed}; }
};

using Matrix = Rows<const float>;

/// What is done with the result of a product, a piece of a row at a time, while that is in cache.
struct Epilogue {
  /// A matrix of the result's shape, which the product fetches into cache for the epilogue.
  struct Touched {
    const void* data = nullptr;
    int64_t stride = 0;
    int64_t element_bytes = sizeof(float);
    const int64_t* picked = nullptr;
  };

  std::function<void(int64_t row, int64_t column, int64_t count, float* sums)> finish = {};
  std::array<Touched, 2> touched{};
};

/// c = a x b, in the order of base/numerics/order.h. Only one factor may be transposed. If `a` is,
/// and its rows are picked, those that it leaves out count as zeros in their runs.
struct Gemm {
  GemmSize size;
  Matrix a, b;
  Rows<float> c = {};       ///< none if only the epilogue needs it
  bool accumulate = false;  ///< adds the runs to what c holds
  Epilogue epilogue = {};
  KernelPart part = {};
  /// If it is given, the depth is two runs of equal length, and the second run of `a` lies here.
  /// Neither factor is then transposed or picked.
  const float* second_run = nullptr;
};

}  // namespace isotrain::cpu
