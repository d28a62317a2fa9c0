#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "base/numerics/pages.h"
#include "compiler/instruction.h"
#include "ir/device_kind.h"

namespace isotrain {

/// Open MPI sums pieces of 4 MiB several times faster than one large message. A GPU wants fewer and
/// larger ones, the more so the more hops a ring has.
inline double usual_bucket_mib(DeviceKind device, int replicas) {
  return device == DeviceKind::Cpu ? 4 : std::clamp(2.0 * replicas, 32.0, 512.0);
}

/// The pages that hold one slice of one parameter.
struct Slot {
  int parameter = 0;
  int slice = 0;
  int64_t first_page = 0;  ///< in this rank's store
  int64_t pages = 0;
  int64_t first_id = 0;  ///< among all pages of the model
  bool counted = false;  ///< false where another TP rank or stage has the first copy
  int unit = 0;
  bool by_grains = false;  ///< the TP ranks have different grains, so their sums must be added
};

/// A run of slots that the same part of the model uses, padded to a multiple of the shards. State
/// that is streamed comes and goes a unit at a time.
struct Unit {
  int64_t first_page = 0;
  int64_t pages = 0;
  bool by_grains = false;  ///< as in all of its slots
};

/// A run of a unit's pages that is reduced as one message, and then updated in `ParamStore::shards`
/// equal parts.
struct Bucket {
  int64_t first_page = 0;
  int64_t shard_pages = 0;
  int64_t first_owned = 0;  ///< where this rank's part starts among all pages that it updates
  int unit = 0;
};

/// Consecutive pages of a slot that one rank updates.
struct OwnedRun {
  const Slot* slot;
  int64_t first_in_slot, pages, first_owned;
  bool counted;  ///< no other rank counts these pages
};

/// Something that is kept for each page of a store, or only for those that the rank updates.
struct PageArray {
  Operand operand;
  Shape entry;  ///< for one page
  bool whole = false;
  bool on_host = false;

  bool exists() const { return operand.buffer >= 0; }
  Operand pages(int64_t first, int64_t count) const {
    return operand.part(first * entry.bytes(), count * entry.bytes());
  }
  Operand of(const Slot& slot) const { return pages(slot.first_page, slot.pages); }
  Operand of(const OwnedRun& run) const {
    return pages(whole ? run.slot->first_page + run.first_in_slot : run.first_owned, run.pages);
  }
};

/// A tensor that the optimizer has declared for each weight.
struct OptimizerState {
  std::string name;
  PageArray array;
};

/// One kind of a rank's parameters, or THOR's factors.
struct ParamStore {
  std::vector<Slot> slots;  ///< ordered by parameter and slice
  int shards = 1;           ///< the replicas that share the update, or 1 if each does all of it
  std::vector<Unit> units;
  std::vector<Bucket> buckets;
  int64_t owned_pages = 0;

  /// The weights as the kernels read them. If they are sharded or offloaded, each pass fetches what
  /// it needs.
  PageArray values;
  /// The fp32 master weights. They are `values` itself unless the type or the place differs.
  PageArray masters;
  /// The sums of this step's gradients or batch statistics. If they are sharded, each pass reduces
  /// its own and adds its shard here.
  PageArray sums;
  std::vector<OptimizerState> optimizer_state;
  /// The moving average, laid out like the masters, if the job keeps one. It takes their place
  /// during an evaluation step.
  PageArray average;
  PageArray tags;  ///< PageTags, on the device and on the host, where a kernel needs them
  PageArray host_tags;

  int64_t pages() const { return owned_pages * shards; }
  bool has_own_masters() const { return masters.operand.buffer != values.operand.buffer; }
  const Slot* find(int parameter, int slice) const;
  Range buckets_of(const Slot& slot) const;
  std::vector<OwnedRun> owned_runs(int dp_rank) const;

  /// A bucket's part of a whole array, and the rank's own shard of it in any array.
  Operand all(const PageArray& array, const Bucket& bucket) const;
  TensorView own(const PageArray& array, const Bucket& bucket) const;
};

/// Whether other groups of replicas have the same shards of a store.
inline bool has_groups(const Mesh& mesh, const ParamStore& store) {
  return store.shards > 1 && store.shards < mesh.dp;
}

/// A bucket of weights that several stages use. All stages join in summing it.
struct SharedBucket {
  int bucket = -1;  ///< -1 on a stage that does not hold it
  int64_t shard_pages = 0;
};

/// What a rank keeps between steps. All replicas of a stage and TP rank lay it out alike.
struct RankState {
  ParamStore weights;
  ParamStore statistics;
  /// These have only values and masters, which every replica holds whole.
  ParamStore frozen_weights;
  ParamStore frozen_statistics;
  ParamStore factors;  ///< THOR's: its values are their inverses
  std::vector<SharedBucket> shared_buckets;

  Operand control;          ///< StepControl
  Operand clock;            ///< OptimizerClock
  Operand sums;             ///< StepTotals, then Faults for each parameter
  Operand digest;           ///< of the parameters after the step
  TensorView layer_sums;    ///< for a norm phase or a refresh
  TensorView curvature;     ///< for a whole-matrix phase
  TensorView rate_factors;  ///< beside the masters, unless all are 1

  Operand host_control;
  Operand host_sums_start;  ///< what `sums` starts from
  Operand host_sums;
  Operand host_digest;

  // Under offload. Buckets take turns in the staging, so that one is copied while another is used.
  Operand host_clock;
  Operand host_layer_sums;
  Operand host_record;  ///< the host's share of one record after another
  std::array<Operand, 2> staged_sums;
  std::array<Operand, 2> staged_values;
  std::array<Operand, 2> staged_directions;

  int64_t device_bytes = 0;
  int64_t host_bytes = 0;

  const ParamStore& store_of(const Parameter& parameter) const {
    if (parameter.group.frozen) return parameter.statistic ? frozen_statistics : frozen_weights;
    return parameter.statistic ? statistics : weights;
  }
  std::array<const ParamStore*, 4> parameter_stores() const {
    return {&weights, &statistics, &frozen_weights, &frozen_statistics};
  }
  const ParamStore& store_for(Role accumulated) const {
    if (accumulated == Role::Factor) return factors;
    return accumulated == Role::Gradient ? weights : statistics;
  }
  bool has_rate_factors() const { return rate_factors.operand.buffer >= 0; }
  bool preconditions() const { return curvature.operand.buffer >= 0; }
  Operand totals() const;
  Operand faults(Range parameters) const;
};

}  // namespace isotrain
