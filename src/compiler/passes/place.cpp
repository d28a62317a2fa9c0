#include <limits>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "compiler/placement.h"

namespace isotrain {
namespace {

/// About the ratio of a CPU core's, or a GPU's fp32, arithmetic to its memory bandwidth.
constexpr double kFlopsPerByte = 8;

std::vector<int> given_cuts(const Layout& layout, int chunks, int blocks) {
  const std::string text = join_numbers(layout.cuts, ",");
  if (count_of(layout.cuts) != chunks - 1) {
    refuse("--cuts {} makes {} of blocks, and the layout has {}; give {} or leave --cuts out", text,
           counted(count_of(layout.cuts) + 1, "run"), chunks, counted(chunks - 1, "cut"));
  }
  std::vector<int> firsts{0};
  firsts.insert(firsts.end(), layout.cuts.begin(), layout.cuts.end());
  firsts.push_back(blocks);
  if (std::ranges::adjacent_find(firsts, std::greater_equal()) != firsts.end()) {
    refuse(
        "--cuts {} leaves a stage without a block; give rising block numbers from 1 to {} "
        "(iso-sim --print-model lists them)",
        text, blocks - 1);
  }
  return firsts;
}

/// Each chunk gets as many layers, and the two at the ends also the first block and the last. Where
/// only that comes out even, those two blocks count as layers, as Megatron-LM can have it.
std::vector<int> even_cuts(int chunks, int blocks) {
  const int layers = blocks - 2;
  const int outer = layers < chunks || (layers % chunks != 0 && blocks % chunks == 0) ? 0 : 1;
  std::vector<int> firsts(chunks + 1, blocks);
  for (int chunk = 0; chunk < chunks; ++chunk)
    firsts[chunk] = chunk == 0 ? 0 : outer + even_share(blocks - 2 * outer, chunks, chunk).begin;
  return firsts;
}

/// A weight is laid out in one way, for all blocks that use it.
void require_shared_alike(const Network& network, const std::vector<TpMode>& modes) {
  const std::vector<std::set<int>> users = users_of(network);
  for (size_t i = 0; i < users.size(); ++i) {
    for (const int block : users[i]) {
      if (modes[block] == modes[*users[i].begin()]) continue;
      refuse(
          "blocks {} and {} share {}, so --split-grains and --replicate must name both or neither",
          *users[i].begin(), block, network.parameters[i].name);
    }
  }
}

Mesh mesh_of(const Layout& layout) {
  Mesh mesh{layout.ranks() / (layout.tp * layout.pp), layout.tp, layout.pp};
  const int group = layout.shard_group.value_or(mesh.dp);
  if (group >= mesh.dp) return mesh;
  if (mesh.dp % group != 0) {
    refuse("--shard-group {} does not divide the {} replicas; use a divisor of --dp", group,
           mesh.dp);
  }
  mesh.shard_group = group;
  return mesh;
}

}  // namespace

std::vector<std::set<int>> users_of(const Network& network) {
  const Graph& graph = network.training;
  std::vector<std::set<int>> users(network.parameters.size());
  for (int block = 0; block < count_of(graph.blocks); ++block) {
    for (const Node& node : graph.blocks[block].forward) {
      for (const auto* ids : {&node.inputs, &node.outputs}) {
        for (const ValueId id : *ids) {
          if (graph.values[id].parameter >= 0) users[graph.values[id].parameter].insert(block);
        }
      }
    }
  }
  return users;
}

std::vector<TpMode> tp_modes(const Layout& layout, int blocks) {
  layout.split_grains.require_within(blocks, "--split-grains");
  layout.replicate.require_within(blocks, "--replicate");
  std::vector modes(blocks, TpMode::Slices);
  for (int block = 0; block < blocks; ++block) {
    const bool by_grains = layout.split_grains.contains(block);
    const bool whole = layout.replicate.contains(block);
    if (by_grains && whole)
      refuse("--split-grains and --replicate both name block {}; keep one", block);
    if (layout.tp > 1 && (by_grains || whole))
      modes[block] = by_grains ? TpMode::Grains : TpMode::Replicate;
  }
  return modes;
}

std::vector<double> block_costs(const Network& network, const Layout& layout, int grain_samples) {
  const Graph& graph = network.training;
  const Placement tp_ranks{{.tp = layout.tp}, {}};
  const std::vector<TpMode> modes = tp_modes(layout, count_of(graph.blocks));
  std::vector<double> costs;
  for (const Block& block : graph.blocks) {
    const TpMode mode = modes[costs.size()];
    double cost = 0;
    for (const auto* nodes : {&block.forward, &block.backward}) {
      for (const Node& node : *nodes) {
        if (node.kind != NodeKind::Compute) continue;
        for (int slice = 0; slice < tp_ranks.slices(mode, 0, graph.slices(node)).end; ++slice) {
          const Kernel kernel = graph.kernel(node, slice, grain_samples);
          cost += std::max(kernel.op->flops(kernel.tiles),
                           kFlopsPerByte * static_cast<double>(kernel.tiles.bytes()));
        }
      }
    }
    costs.push_back(mode == TpMode::Grains ? cost / layout.tp : cost);
  }
  return costs;
}

std::vector<int> balanced_cuts(const std::vector<double>& costs, int stages) {
  const int blocks = count_of(costs);
  std::vector<double> before(blocks + 1);
  std::partial_sum(costs.begin(), costs.end(), before.begin() + 1);

  // worst[b]: the least cost of the costliest stage, when the stages so far hold b blocks.
  std::vector<double> worst = before;
  std::vector last_start(stages, std::vector<int>(blocks + 1));
  for (int stage = 1; stage < stages; ++stage) {
    for (int end = blocks; end > stage; --end) {
      double best = std::numeric_limits<double>::infinity();
      for (int start = stage; start < end; ++start) {
        const double cost = std::max(worst[start], before[end] - before[start]);
        if (cost >= best) continue;
        best = cost;
        last_start[stage][end] = start;
      }
      worst[end] = best;
    }
  }
  std::vector<int> firsts(stages + 1, blocks);
  for (int stage = stages - 1; stage >= 0; --stage) {
    firsts[stage] = last_start[stage][firsts[stage + 1]];
  }
  return firsts;
}

Placement place(const Network& network, const Layout& layout, std::vector<int> stage_of_chunk,
                int grain_samples, bool cuts_evenly) {
  const int blocks = count_of(network.training.blocks);
  if (layout.tp > network.max_tp) {
    refuse(
        "--tp {0} needs each layer cut into {0} slices, and this job has {1}; add --max-tp {0} "
        "here and in the runs that you compare with it",
        layout.tp, network.max_tp);
  }
  if (layout.pp > blocks) {
    refuse("--pp {} needs a block for each stage, and this model has {}; use --pp {} or less",
           layout.pp, blocks, blocks);
  }
  const int chunks = count_of(stage_of_chunk);
  if (chunks > blocks) {
    refuse(
        "the schedule has {} chunks, each of which needs a block, and this model has {}; lower "
        "--chunks or --pp",
        chunks, blocks);
  }
  std::vector<TpMode> modes = tp_modes(layout, blocks);
  require_shared_alike(network, modes);
  const auto firsts = [&] {
    if (!layout.cuts.empty()) return given_cuts(layout, chunks, blocks);
    return cuts_evenly ? even_cuts(chunks, blocks)
                       : balanced_cuts(block_costs(network, layout, grain_samples), chunks);
  };
  return {mesh_of(layout), firsts(), std::move(stage_of_chunk), std::move(modes)};
}

}  // namespace isotrain
