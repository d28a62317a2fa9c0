#include "ir/primitives/gather.h"

#include "backend/cpu/kernels.h"

namespace isotrain::cpu {

namespace {

/// Calls `visit(start of a picked row, start of its row in the table or -1)`, in order.
template <class Visit>
void for_each_pick(const GatherSize& size, const float* indices, Visit visit) {
  const int64_t in_sample = size.tables * size.picks;
  for (int64_t pick = 0; pick < size.samples * in_sample; ++pick) {
    const int64_t sample = pick / in_sample;
    const int64_t own = pick % in_sample;
    visit(pick * size.width,
          size.start(sample, own / size.picks, indices[sample * size.index_stride + own]));
  }
}

void gather_rows(const Gather& op, const Call& call) {
  const GatherSize size(call.tiles.inputs[0], call.tiles.inputs[1], call.tiles.outputs[0]);
  for_each_pick(size, call.in(1), [&](int64_t to, int64_t from) {
    from < 0 ? std::fill_n(call.out(0) + to, size.width, op.missing())
             : std::copy_n(call.in(0) + from, size.width, call.out(0) + to);
  });
}

void scatter_rows(const Scatter& /*op*/, const Call& call) {
  const GatherSize size(call.tiles.outputs[0], call.tiles.inputs[1], call.tiles.inputs[0]);
  std::fill_n(call.out(0), call.tiles.outputs[0].elements(), 0.0F);
  for_each_pick(size, call.in(1), [&](int64_t from, int64_t to) {
    for (int64_t i = 0; to >= 0 && i < size.width; ++i) call.out(0)[to + i] += call.in(0)[from + i];
  });
}

}  // namespace

void add_gather(KernelTable& table) {
  table.add(gather_rows);
  table.add(scatter_rows);
}

}  // namespace isotrain::cpu
