#include "compiler/state.h"

#include "ir/optim/step_state.h"

namespace isotrain {

const Slot* Store::find(int parameter, int slice) const {
  const auto key = [](const Slot& slot) { return std::pair(slot.parameter, slot.slice); };
  const auto found = std::ranges::lower_bound(slots, std::pair(parameter, slice), {}, key);
  return found != slots.end() && key(*found) == std::pair(parameter, slice) ? &*found : nullptr;
}

Range Store::buckets_of(const Slot& slot) const {
  const auto after = [&](int64_t block) {
    return static_cast<int>(std::ranges::upper_bound(buckets, block, {}, &Bucket::first_block) -
                            buckets.begin());
  };
  return {after(slot.first_block) - 1, after(slot.first_block + slot.blocks - 1)};
}

std::vector<OwnedRun> Store::owned_runs(int replica) const {
  const int shard = shards == 1 ? 0 : replica;
  std::vector<OwnedRun> runs;
  for (const Slot& slot : slots) {
    const Range touched = buckets_of(slot);
    for (const Bucket& bucket : std::span(buckets).subspan(touched.begin, touched.size())) {
      const int64_t first = bucket.first_block + shard * bucket.shard_blocks;
      const int64_t begin = std::max(first, slot.first_block);
      const int64_t end = std::min(first + bucket.shard_blocks, slot.first_block + slot.blocks);
      if (begin >= end) continue;
      runs.push_back({&slot, begin - slot.first_block, end - begin,
                      bucket.first_owned + begin - first, slot.counted && shard == replica});
    }
  }
  return runs;
}

Operand Store::all(const BlockArray& array, const Bucket& bucket) const {
  return array.blocks(bucket.first_block, shards * bucket.shard_blocks);
}

Tile Store::own(const BlockArray& array, const Bucket& bucket) const {
  Tile shard{
      array.blocks(array.whole ? bucket.first_block : bucket.first_owned, bucket.shard_blocks),
      array.entry};
  if (array.whole && shards > 1) shard.operand.replica_stride = shard.operand.bytes;
  shard.shape.n = bucket.shard_blocks;
  return shard;
}

Operand RankState::totals() const { return sums.part(0, records<StepTotals>().bytes()); }

Operand RankState::faults(Range parameters) const {
  return sums.part(totals().bytes + records<Faults>(parameters.begin).bytes(),
                   records<Faults>(parameters.size()).bytes());
}

}  // namespace isotrain
