#pragma once

#include "base/integers.h"

namespace isotrain {

enum class Axis : uint8_t {
  Data,
  Tensor,
  Pipeline,
  World,
  // The data axis in two parts, where ZeRO shards within groups.
  InGroup,
  AcrossGroups,
};
inline constexpr int kAxes = 6;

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
  /// The replicas in a shard group. If it is 0, both parts of the data axis span all of it. That
  /// suits a folded mesh, whose few replicas stand for those of all groups.
  int shard_group = 0;

  /// The replicas among which ZeRO shards, and which of those one is.
  int shards() const { return shard_group > 0 ? shard_group : dp; }
  int shard_of(int dp_rank) const { return dp_rank % shards(); }
  Axis shard_axis() const { return shard_group > 0 ? Axis::InGroup : Axis::Data; }

  int ranks() const { return dp * tp * pp; }
  int rank(const Coordinates& at) const { return (at.stage * dp + at.dp_rank) * tp + at.tp_rank; }
  Coordinates coordinates(int rank) const { return {rank / tp % dp, rank % tp, rank / (tp * dp)}; }

  /// The ranks that differ only along `axis` form a group: `size` ranks, `stride` apart.
  int size(Axis axis) const {
    if (axis == Axis::World) return ranks();
    if (axis == Axis::Pipeline) return pp;
    if (axis == Axis::InGroup) return shards();
    if (axis == Axis::AcrossGroups) return dp / std::max(shard_group, 1);
    return axis == Axis::Data ? dp : tp;
  }
  int stride(Axis axis) const {
    if (axis == Axis::Pipeline) return tp * dp;
    if (axis == Axis::AcrossGroups) return tp * std::max(shard_group, 1);
    return axis == Axis::Data || axis == Axis::InGroup ? tp : 1;
  }
  int index_in_group(int rank, Axis axis) const { return rank / stride(axis) % size(axis); }
  int first_in_group(int rank, Axis axis) const {
    return rank - index_in_group(rank, axis) * stride(axis);
  }
};

}  // namespace isotrain
