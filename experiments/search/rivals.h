#pragma once

#include <bit>
#include <random>

#include "sim/planner/trials.h"

// Layouts to hold a search against. Some of them cannot be planned.

namespace isotrain {

inline std::vector<Layout> rival_meshes(const Problem& problem) {
  constexpr int kMostStages = 16;
  std::vector<Layout> meshes;
  for (int tp = 1; tp <= problem.network->max_tp; tp *= 2) {
    for (int pp = 1; pp <= kMostStages; ++pp) {
      if (problem.ranks % (tp * pp) != 0) continue;
      Layout& layout = meshes.emplace_back();
      layout.dp = problem.ranks / tp / pp;
      layout.tp = tp;
      layout.pp = pp;
    }
  }
  return meshes;
}

/// Every mesh, ZeRO stage and bucket size, with none or all blocks recomputed.
inline std::vector<Layout> grid_of_layouts(const Problem& problem) {
  std::vector<Layout> layouts;
  for (Layout layout : rival_meshes(problem)) {
    for (layout.zero = 0; layout.zero <= 3; ++layout.zero) {
      for (const double mib : {8, 32, 128, 512}) {
        layout.bucket_mb = mib;
        for (const bool all : {false, true}) layouts.emplace_back(layout).recompute.all = all;
      }
    }
  }
  return layouts;
}

/// Every field is drawn. Those that rarely pay keep their defaults more often than not.
inline std::vector<Layout> random_layouts(const Problem& problem, int count) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same draws in every run
  const auto below = [&](size_t limit) { return static_cast<int>(random() % limit); };
  const auto power_of_two = [&](int most) {
    return 1 << below(std::bit_width(static_cast<unsigned>(std::max(most, 1))));
  };
  const int blocks = count_of(problem.network->training.blocks);
  const auto some_blocks = [&] {
    BlockSet set;
    const int first = below(2) * below(blocks);
    for (int block = first, end = first + 1 + below(blocks - first); block < end; ++block)
      set.blocks.push_back(block);
    return below(3) == 0 ? BlockSet{true} : set;
  };
  const std::vector<Layout> meshes = rival_meshes(problem);
  std::vector<Layout> layouts;
  while (count_of(layouts) < count) {
    // The lesser of two draws, since few stages are more often right than many.
    const Layout& one = meshes[below(meshes.size())];
    const Layout& other = meshes[below(meshes.size())];
    Layout& layout = layouts.emplace_back(one.pp < other.pp ? one : other);
    const int dp = layout.dp.value_or(1);
    layout.zero = below(4);
    if (below(4) > 0) layout.bucket_mb = 2 * power_of_two(1024);
    if (below(2) == 0) layout.microbatches = power_of_two(count_of(problem.batch.grains) / dp);
    if (below(3) == 0) layout.shard_group = power_of_two(dp);
    if (below(4) == 0) layout.recompute = some_blocks();
    if (below(16) == 0) layout.offload = static_cast<Offload>(1 + below(2));
    if (layout.tp > 1) {
      layout.shard_activations = below(2) == 0;
      if (below(2) == 0) (below(4) == 0 ? layout.replicate : layout.split_grains) = some_blocks();
    }
    if (layout.pp == 1) continue;
    layout.schedule.kind = static_cast<PipelineSchedule::Kind>(below(6));
    layout.overlap_p2p = below(2) == 0;
    if (layout.schedule.kind == PipelineSchedule::Kind::Interleaved) layout.chunks = 2 + below(3);
  }
  return layouts;
}

/// The best of them, which may not fit.
inline Trial best_of(const Problem& problem, const std::vector<Layout>& layouts) {
  Trials trials(problem);
  trials.prepare(layouts);
  return *std::ranges::min_element(trials.all(), {}, &Trial::standing);
}

}  // namespace isotrain
