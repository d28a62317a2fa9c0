#include "sim/planner/block_choices.h"

#include <limits>

namespace isotrain {

std::vector<TpMode> cheapest_tp_modes(
    const std::array<std::vector<BlockProfile>, kTpModes.size()>& profiles,
    const std::vector<bool>& pinned, const Prices& prices) {
  struct Best {
    double cost = 0;
    TpMode before = TpMode::Slices;
  };
  constexpr double kNever = std::numeric_limits<double>::infinity();
  const int blocks = count_of(pinned);
  std::vector<ArrayOver<TpMode, kTpModes.size(), Best>> best(blocks);
  for (int block = 0; block < blocks; ++block) {
    for (const TpMode mode : kTpModes) {
      Best& here = best[block][mode];
      here.cost = block == 0 ? 0 : kNever;
      for (const TpMode before : kTpModes) {
        if (block == 0) break;
        // Activations are gathered on leaving a run of blocks that split the grains, and gradients
        // on entering it.
        const bool hands_over = (before == TpMode::Grains) != (mode == TpMode::Grains);
        const double cost = best[block - 1][before].cost +
                            (hands_over ? profiles[0][block - 1].handover_seconds : 0);
        if (cost < here.cost) here = {cost, before};
      }
      const BlockProfile& own = profiles.at(static_cast<size_t>(mode))[block];
      here.cost += own.seconds + own.update_seconds +
                   prices.per_replica_second * own.replica_seconds +
                   prices.per_byte * (own.state_bytes + own.activation_bytes);
      if (pinned[block] && mode != TpMode::Slices) here.cost = kNever;
    }
  }

  std::vector<TpMode> uses(blocks);
  uses.back() = std::ranges::min(kTpModes, {}, [&](TpMode mode) { return best.back()[mode].cost; });
  for (int block = blocks - 1; block > 0; --block)
    uses[block - 1] = best[block][uses[block]].before;
  return uses;
}

void choose_recomputed(const std::vector<BlockProfile>& profile, const Placement& placement,
                       int stage, double bytes, std::vector<bool>& recomputed) {
  std::vector<std::pair<double, int>> order;
  for (int block = 0; block < count_of(profile); ++block) {
    if (placement.stage_of_block(block) != stage || recomputed[block]) continue;
    order.emplace_back(profile[block].forward_seconds / (profile[block].activation_bytes + 1),
                       block);
  }
  std::ranges::sort(order);
  for (size_t i = 0; i < order.size() && bytes > 0; ++i) {
    recomputed[order[i].second] = true;
    bytes -= profile[order[i].second].activation_bytes;
  }
}

}  // namespace isotrain
