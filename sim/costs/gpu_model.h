#pragma once

#include "ir/ops/attention.h"
#include "ir/ops/grouped_conv.h"
#include "ir/primitives/matmul.h"
#include "sim/cluster.h"

namespace isotrain {

/// A peak among a cluster's figures, and its key.
using Peak = std::pair<double Cluster::Device::*, const char*>;
Peak peak_for(DType operands, bool tf32);

/// `count` products of an m x k and a k x n matrix.
struct GemmWork {
  double m, n, k;
  DType type = DType::BF16;
  bool tf32 = false;
  double count = 1;
  bool slides = false;  ///< one matrix is the overlapping windows of an image
};

/// A convolution as cuDNN's implicit GEMM.
GemmWork product_of(const Conv& conv, const Signature& tiles);

GemmWork product_of(const MatMul& matmul, const Signature& tiles);

struct AttentionSize {
  double heads;  ///< of all samples
  double tokens, head_width;
  DType type = DType::BF16;
  bool tf32 = false;
  bool backward = false;
  bool is_causal = false;
};

/// What determinism costs cuDNN's gradient: the median that experiments/published prints.
inline constexpr double kDeterministicAttention = 1.03;

AttentionSize attention_size(const Attention& attention, const Signature& tiles);

/// The times of a GPU's launches. docs/simulator.md describes the model. `bytes` are those of one
/// call, and `calls` run side by side.
class GpuModel {
 public:
  explicit GpuModel(const Cluster& cluster) : cluster_(cluster), device_(cluster.device) {}

  /// The time of memory-bound kernels that reach `share` of a plain copy's speed.
  double pass_seconds(double bytes, double launches = 1, double share = 1) const;
  double product_seconds(const GemmWork& product, double bytes, int calls = 1) const;
  double grouped_seconds(const GroupedConv& op, const Signature& tiles, int calls = 1) const;
  double attention_seconds(const AttentionSize& size, double bytes, int calls = 1) const;

 private:
  /// A launch's equal thread blocks, of which a multiprocessor runs one at a time.
  struct Grid {
    double blocks, block_seconds;
    double more_seconds = 0;
  };

  double flops_per_multiprocessor(DType type, bool tf32) const;
  double grid_seconds(const Grid& grid, int calls) const;
  double memory_seconds(double bytes, double efficiency) const;
  double side_by_side(const Grid& grid, double launch_us, double bytes, int calls) const;

  const Cluster& cluster_;
  const Cluster::Device& device_;
};

}  // namespace isotrain
