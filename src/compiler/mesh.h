#pragma once

#include "base/integers.h"

namespace isotrain {

enum class Axis : uint8_t { Data, Tensor, Pipeline, World };

struct Coordinates {
  int dp_rank = 0;  ///< along the data axis
  int tp_rank = 0;  ///< along the tensor axis
  int stage = 0;
};

/// Ranks are numbered with the TP rank changing fastest and the stage slowest, which keeps the most
/// talkative groups on one node.
struct Mesh {
  int dp = 1;
  int tp = 1;
  int pp = 1;

  int ranks() const { return dp * tp * pp; }
  int rank(const Coordinates& at) const { return (at.stage * dp + at.dp_rank) * tp + at.tp_rank; }
  Coordinates coordinates(int rank) const { return {rank / tp % dp, rank % tp, rank / (tp * dp)}; }

  /// The ranks that differ only along `axis` form a group: `size` ranks, `stride` apart.
  int size(Axis axis) const {
    if (axis == Axis::World) return ranks();
    if (axis == Axis::Pipeline) return pp;
    return axis == Axis::Data ? dp : tp;
  }
  int stride(Axis axis) const {
    if (axis == Axis::Pipeline) return tp * dp;
    return axis == Axis::Data ? tp : 1;
  }
  int index_in_group(int rank, Axis axis) const { return rank / stride(axis) % size(axis); }
  int first_in_group(int rank, Axis axis) const {
    return rank - index_in_group(rank, axis) * stride(axis);
  }
};

}  // namespace isotrain
