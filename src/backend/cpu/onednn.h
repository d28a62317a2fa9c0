#pragma once

#include <string>

#include "backend/backend.h"
#include "ir/ops/conv.h"

// All that the backend asks of oneDNN, for versions 2.6 and 3.x.

namespace isotrain::cpu {

/// oneDNN's results depend on its thread count, at the time a primitive is created too.
void use_one_thread();

std::string onednn_version();
std::string onednn_instruction_set();

/// A row-major matrix with `stride` elements from row to row.
struct Matrix {
  const float* data;
  int64_t stride;
  bool transposed = false;

  Matrix transpose() const { return {data, stride, !transposed}; }
};

struct GemmSize {
  int64_t rows, columns, depth;
};

/// c = scale x a x b, added to c if `accumulate`.
void multiply(const GemmSize& size, const Matrix& a, const Matrix& b, float* c, int64_t c_stride,
              float scale = 1, bool accumulate = false);

/// The floats in one of the vectors that oneDNN uses.
int64_t onednn_vector_floats();

/// A convolution whose window, as the weight's shape gives it, and strides need not be square.
struct DirectProblem {
  Conv::Pass pass;
  Conv::Shapes shapes;
  int64_t stride_down, stride_across, padding;
};

/// oneDNN's direct convolution, or nothing if it has none that is tuned and fits the workspace.
Launch direct_convolution(const DirectProblem& problem, int64_t workspace_bytes);

}  // namespace isotrain::cpu
