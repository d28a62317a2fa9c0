#pragma once

#include <cstdlib>
#include <functional>

#include "backend/backend.h"
#include "ir/ops/attention.h"
#include "ir/ops/grouped_conv.h"

namespace isotrain::cuda {

/// How a matrix, or each of a batch of them, lies in memory. Distances are in elements.
struct Matrix {
  DType type = DType::F32;
  int64_t stride = 0;
  int64_t batch_stride = 0;
  bool transposed = false;

  Matrix transpose() const { return {type, stride, batch_stride, !transposed}; }
};

/// c = scale x a x b, for each of a batch, summed in fp32 and added to c if `accumulate`. c has
/// `rows` and `columns`; `a` and `b` have the shapes that fit once they are transposed as they say.
struct GemmShape {
  int64_t rows, columns, depth;
  Matrix a, b, c;
  int64_t batch = 1;
  float scale = 1;
  bool accumulate = false;
  bool tf32 = false;
  int64_t alignment_bytes = 256;  ///< of all three addresses, or of an element if that is more
  int64_t workspace_bytes = 0;
  /// If it is not 0, the depth is made of segments of this length, and an ordered product starts a
  /// new run with each.
  int64_t segment = 0;
};

using Gemm =
    std::function<void(const void* a, const void* b, void* c, void* workspace, void* stream)>;

inline bool explains_engines() { return std::getenv("ISOTRAIN_EXPLAIN_ENGINES") != nullptr; }

/// Which of the engines that a heuristic offers is to be taken, and which was.
struct EngineRequest : EngineChoice {
  /// Among those that repeat their bits, fit the workspace and pass their trial. Past the last, it
  /// is the last.
  int place = 0;
  int multiprocessors = 0;  ///< that a call is to keep to, or 0 for the whole GPU
  /// How many calls run at once. It depends on the layout, so only the ordered kernels may heed it.
  int side_by_side = 1;
  /// It is held against engines that have passed their trials, and so needs none of its own.
  bool is_merged = false;

  /// Whether cuDNN has had nothing for a request that can be left unmet.
  bool has_failed() const { return !fallback.empty() && (multiprocessors > 0 || is_merged); }
};

/// All that the kernels ask of cuBLASLt and cuDNN, or of our own ordered kernels in their place.
class Libraries {
 public:
  virtual ~Libraries() = default;

  /// `Matrix::stride` leads from one row to the next.
  virtual Gemm product(GemmShape shape) = 0;

  /// a, b, a bias for each column -> c. Nothing, where they cannot add it as they multiply.
  virtual Launch linear_with_bias(GemmShape shape) = 0;

  /// These return nothing where they have no kernel for the op. Any other failure is thrown.
  virtual Launch convolution(const Conv& op, const Signature& tiles) = 0;
  virtual Launch grouped_convolution(const GroupedConv& op, const Signature& tiles) = 0;
  virtual Launch attention(const Attention& op, const Signature& tiles) = 0;
};

/// The request is that for the kernel which is being compiled, and must outlive them.
std::unique_ptr<Libraries> portable_libraries(const EngineRequest& request);
std::unique_ptr<Libraries> nvidia_libraries(int architecture, bool tries_engines,
                                            EngineRequest& choice);

}  // namespace isotrain::cuda
