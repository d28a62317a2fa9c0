#include "tools/check/sweep.h"

namespace isotrain {
namespace {

void add_mixes(Layout layout, int blocks, bool shares_weights, std::vector<Layout>& layouts) {
  const Layout plain = layout;
  using Kind = PipelineSchedule::Kind;
  const auto add = [&](int zero, Kind schedule) {
    if (layout.dp > 1) layout.zero = zero;
    if (layout.pp > 1) layout.schedule = {schedule};
    layouts.push_back(layout);
  };
  layouts.push_back(layout);

  layout.microbatches = layout.pp > 1 ? 2 : 1;
  add(0, Kind::GPipe);

  layout.microbatches.reset();
  layout.offload = Offload::Optimizer;
  add(2, Kind::ZeroBubble);

  layout.offload = layout.dp > 1 ? Offload::None : Offload::All;
  layout.recompute.all = true;
  add(3, 2 * layout.pp <= blocks ? Kind::Interleaved : Kind::OneFOneB);
  if (layout.tp == 1 || shares_weights) return;
  Layout mixed = plain;
  for (int block = 0; block < blocks; ++block) {
    if (block % 4 < 3)
      (block % 4 < 2 ? mixed.split_grains : mixed.replicate).blocks.push_back(block);
  }
  layouts.push_back(mixed);
}

}  // namespace

std::vector<Layout> sweep_layouts(int ranks, int max_tp, int blocks, bool shares_weights) {
  std::vector<Layout> layouts;
  for (int tp = 1; tp <= max_tp; tp *= 2) {
    for (int pp = 1; pp <= blocks; ++pp) {
      if (ranks % (tp * pp) != 0) continue;
      Layout layout;
      layout.dp = ranks / (tp * pp);
      layout.tp = tp;
      layout.pp = pp;
      add_mixes(layout, blocks, shares_weights, layouts);
    }
  }
  return layouts;
}

}  // namespace isotrain
