#pragma once

#include <map>
#include <set>
#include <vector>

#include "compiler/emit/emitter.h"

namespace isotrain {

/// The nodes of one block that one pass runs.
using NodeRun = std::vector<const Node*>;

/// The buckets of weights on a rank that some nodes read (`Role::Parameter`) or accumulate into
/// (`Role::Gradient`).
std::set<int> buckets_touched(const Graph& graph, const NodeRun& nodes, const ParamStore& store,
                              Role role);

/// Scratch with an entry for each block of a unit, which is addressed like a whole array.
PageArray window_of(Emitter& emit, const ParamStore& store, int unit, const Shape& entry,
                    const char* name);

/// Sums a bucket of whole sums over the replicas, in place, into the shard of each.
void reduce_bucket(Emitter& emit, const ParamStore& store, const Bucket& bucket);

/// Sums the rank's shard of a bucket of weights along an axis. Without the bucket, it adds zeros.
void sum_along(Emitter& emit, Axis axis, const SharedBucket& shared);

/// Sums the slots of a store's whole sums over the TP ranks, where those have different grains.
void reduce_over_tp_ranks(Emitter& emit, const ParamStore& store);

/// Keeps the weights and the gradient sums that a pass needs on the device, block by block: this is
/// ZeRO 2 and 3, `--offload all`, and the overlap of reductions with the backward pass.
///
/// It emits the same messages for any grains, even for none, so that all replicas meet in them.
class ShardPrefetcher {
 public:
  /// `closing` names the buckets that get their last accumulations in this pass, and then have a
  /// reduction left: whole sums, or those that other shard groups have too.
  ShardPrefetcher(Emitter& emit, const Graph& graph, const ParamStore& store,
                  const std::vector<NodeRun>& runs, const std::set<int>& closing);

  /// These surround each run's kernels.
  void enter(int run);
  void leave(int run);

  /// Where the current run finds a slot.
  Operand values_of(const Slot& slot) const;
  Operand sums_of(const Slot& slot) const;

 private:
  using Windows = std::map<int, PageArray>;

  const PageArray& window(Windows& windows, const char* name, const PageArray& like, int unit);
  Windows fetch(int run);
  void collect(int run, const Windows& sums);
  void reduce_closed(int run);

  Emitter& emit_;
  const ParamStore& store_;
  std::vector<std::set<int>> read_, accumulated_;  ///< the buckets of each run
  std::map<int, int> last_run_;  ///< of each closing bucket; -1 if it has none here
  Windows values_, next_values_, sums_, previous_sums_;
};

}  // namespace isotrain
