#include "ir/primitives/gather.h"

#include "backend/cpu/kernels.h"
#include "backend/cpu/strided.h"

namespace isotrain::cpu {

namespace {

/// Calls `visit(start of a picked row, start of its row in the table or -1)`, in order.
template <class Visit>
void for_each_pick(const GatherSize& size, const float* indices, Visit visit) {
  for (int64_t sample = 0, picked = 0; sample < size.samples; ++sample) {
    const float* index = indices + sample * size.index_stride;
    for (int64_t table = 0; table < size.tables; ++table) {
      for (int64_t pick = 0; pick < size.picks; ++pick, picked += size.width)
        visit(picked, size.start(sample, table, *index++));
    }
  }
}

void gather_rows(const Gather& op, const Call& call) {
  const GatherSize size(call.tiles.inputs[0], call.tiles.inputs[1], call.tiles.outputs[0]);
  for_each_pick(size, call.in(1),
                [&, table = call.in(0), y = call.out(0)](int64_t to, int64_t from) {
                  if (from >= 0) return copy_line(table + from, size.width, y + to);
                  std::fill_n(y + to, size.width, op.missing());
                });
}

void scatter_rows(const Scatter& /*op*/, const Call& call) {
  const GatherSize size(call.tiles.outputs[0], call.tiles.inputs[1], call.tiles.inputs[0]);
  std::fill_n(call.out(0), call.tiles.outputs[0].elements(), 0.0F);
  for_each_pick(size, call.in(1), [&, dy = call.in(0), dx = call.out(0)](int64_t from, int64_t to) {
    if (to < 0) return;
#pragma omp simd
    for (int64_t i = 0; i < size.width; ++i) dx[to + i] += dy[from + i];
  });
}

}  // namespace

void add_gather(KernelTable& table) {
  table.add(gather_rows);
  table.add(scatter_rows);
}

}  // namespace isotrain::cpu
