#include "compiler/state.h"

#include "ir/optim/step_state.h"

namespace isotrain {

const Slot* ParamStore::find(int parameter, int slice) const {
  const auto key = [](const Slot& slot) { return std::pair(slot.parameter, slot.slice); };
  const auto found = std::ranges::lower_bound(slots, std::pair(parameter, slice), {}, key);
  return found != slots.end() && key(*found) == std::pair(parameter, slice) ? &*found : nullptr;
}

Range ParamStore::buckets_of(const Slot& slot) const {
  const auto after = [&](int64_t page) {
    return static_cast<int>(std::ranges::upper_bound(buckets, page, {}, &Bucket::first_page) -
                            buckets.begin());
  };
  return {after(slot.first_page) - 1, after(slot.first_page + slot.pages - 1)};
}

std::vector<OwnedRun> ParamStore::owned_runs(int dp_rank) const {
  const int shard = dp_rank % shards;
  std::vector<OwnedRun> runs;
  for (const Slot& slot : slots) {
    const Range touched = buckets_of(slot);
    for (const Bucket& bucket : std::span(buckets).subspan(touched.begin, touched.size())) {
      const int64_t first = bucket.first_page + shard * bucket.shard_pages;
      const int64_t begin = std::max(first, slot.first_page);
      const int64_t end = std::min(first + bucket.shard_pages, slot.first_page + slot.pages);
      if (begin >= end) continue;
      runs.push_back({&slot, begin - slot.first_page, end - begin,
                      bucket.first_owned + begin - first, slot.counted && shard == dp_rank});
    }
  }
  return runs;
}

Operand ParamStore::all(const PageArray& array, const Bucket& bucket) const {
  return array.pages(bucket.first_page, shards * bucket.shard_pages);
}

TensorView ParamStore::own(const PageArray& array, const Bucket& bucket) const {
  TensorView shard{
      array.pages(array.whole ? bucket.first_page : bucket.first_owned, bucket.shard_pages),
      array.entry};
  if (array.whole && shards > 1) shard.operand.dp_stride = shard.operand.bytes;
  shard.shape.n = bucket.shard_pages;
  return shard;
}

Operand RankState::totals() const { return sums.part(0, records<StepTotals>().bytes()); }

Operand RankState::faults(Range parameters) const {
  return sums.part(totals().bytes + records<Faults>(parameters.begin).bytes(),
                   records<Faults>(parameters.size()).bytes());
}

}  // namespace isotrain
