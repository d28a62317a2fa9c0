#include "compiler/emit/microbatch.h"

#include "compiler/emit/epilogues.h"

namespace isotrain {

std::vector<NodeRun> nodes_of(const Graph& graph, std::span<const Block> blocks,
                              PipelineAction::Pass pass) {
  const auto is_gradient = [&](ValueId id) {
    return graph.values[id].role == Role::Gradient || graph.values[id].role == Role::Factor;
  };
  std::vector<NodeRun> runs;
  for (const Block& block : blocks) {
    NodeRun& run = runs.emplace_back();
    for (const Node& node :
         pass == PipelineAction::Pass::Forward ? block.forward : block.backward) {
      const bool can_wait = node.may_wait && std::ranges::all_of(node.outputs, is_gradient);
      if (pass !=
          (can_wait ? PipelineAction::Pass::InputGradient : PipelineAction::Pass::WeightGradient))
        run.push_back(&node);
    }
  }
  if (pass != PipelineAction::Pass::Forward) std::ranges::reverse(runs);
  return runs;
}

Microbatch::Microbatch(Emitter& emitter, const Graph& graph, int chunk, std::vector<int> grains,
                       bool halved)
    : emitter_(emitter),
      graph_(graph),
      chunk_(chunk),
      grains_(std::move(grains)),
      blocks_(emitter.plan().placement.blocks_of(graph, chunk)) {
  follow_tp_modes();
  fuse_products();
  choose_segments(halved);
}

void Microbatch::follow_tp_modes() {
  const Range own = placement().blocks(chunk_);
  for (int i = own.begin; i < own.end; ++i) {
    const Block& block = graph_.blocks[i];
    const TpMode mode = placement().modes[i];
    if (mode == TpMode::Slices) continue;
    for (const auto* nodes : {&block.forward, &block.backward}) {
      for (const Node& node : *nodes) {
        for (const ValueId id : node.outputs) modes_[id] = mode;
      }
    }
    if (mode != TpMode::Grains) continue;
    for (const auto& [neighbour, taken, given] :
         {std::tuple(i - 1, block.input, block.input_gradient),
          std::tuple(i + 1, block.output_gradient, block.output)}) {
      const bool arrives = neighbour >= 0 && !own.contains(neighbour);
      if (arrives) modes_[taken] = mode;  // a TP rank is sent only its own grains
      if (given != kNoValue && !placement().splits_grains(neighbour)) handed_over_.insert(given);
    }
  }
}

void Microbatch::fuse_products() {
  const Plan& plan = emitter_.plan();
  if (plan.device != DeviceKind::Cpu || plan.network->type != DType::F32 || grains_.empty()) return;
  std::vector<int> sizes = grains_;
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  const bool exact = emitter_.state().weights.sums.entry.type == DType::I64;
  auto fused = std::make_shared<std::vector<Block>>();
  for (int i = placement().blocks(chunk_).begin; i < placement().blocks(chunk_).end; ++i) {
    const TpMode mode = placement().modes[i];
    // Unless each thread has grains of its own, the slices keep the threads busy.
    const bool together =
        plan.joins_slices && (mode != TpMode::Slices || mesh().tp == 1) &&
        placement().tp_grains(mode, at().tp_rank, grains()).size() % plan.threads() == 0;
    fused->push_back(
        with_epilogues(*plan.network, graph_, graph_.blocks[i], {sizes, together, exact}));
  }
  blocks_ = *fused;
  fused_blocks_ = std::move(fused);
}

TpMode Microbatch::mode(ValueId id) const {
  const auto found = modes_.find(id);
  return found == modes_.end() ? TpMode::Slices : found->second;
}

Range Microbatch::held_grains(ValueId id) const {
  return is_handed_over(id) ? Range{0, grains()} : own_grains(id);
}

void Microbatch::keep_between(PipelineAction::Pass earlier, PipelineAction::Pass later,
                              Segment segment) {
  std::unordered_set<ValueId> made;
  for (const NodeRun& run : nodes_of(graph_, blocks_, earlier)) {
    for (const Node* node : run) {
      made.insert(node->outputs.begin(), node->outputs.end());
    }
  }
  for (const NodeRun& run : nodes_of(graph_, blocks_, later)) {
    for (const Node* node : run) {
      for (const ValueId id : node->inputs) {
        if (made.contains(id)) segments_[id] = segment;
      }
    }
  }
}

void Microbatch::choose_segments(bool halved) {
  for (const Block& block : blocks_) {
    for (const auto* nodes : {&block.forward, &block.backward}) {
      for (const Node& node : *nodes) {
        if (node.kind == NodeKind::AllGather) gathered_.insert(node.inputs[0]);
      }
    }
  }
  keep_between(PipelineAction::Pass::Forward, PipelineAction::Pass::Backward, Segment::Stash);
  if (halved)
    keep_between(PipelineAction::Pass::InputGradient, PipelineAction::Pass::WeightGradient,
                 Segment::Deferred);
  if (graph_.blocks.back().backward.empty())
    segments_[graph_.logits] = Segment::Stash;  // for the host
  for (const Input& input : graph_.inputs) segments_[input.value] = Segment::Arrival;
  segments_[blocks_.front().input] = Segment::Arrival;
  segments_[blocks_.back().output] = Segment::Departure;
  segments_[blocks_.back().output_gradient] = Segment::GradientArrival;
  segments_[blocks_.front().input_gradient] = Segment::GradientDeparture;
}

Range Microbatch::slices(ValueId id) const {
  return placement().slices(mode(id), at().tp_rank, count_of(graph_.values[id].tiles));
}

int64_t Microbatch::stride_bytes(ValueId id, int slice, int grain) const {
  const Value& value = graph_.values[id];
  if (placement().splits_grains())
    grain = 0;  // the largest: all TP ranks' shares must be equally long
  int64_t bytes = value.tile(slice, grains_[grain]).bytes();
  if (gathered_.contains(id)) {  // an all-gather wants the same length from every TP rank
    for (int other = 0; other < count_of(value.tiles); ++other) {
      bytes = std::max(bytes, value.tile(other, grains_[grain]).bytes());
    }
  }
  // A multiple of tp, so that a run can be dealt out to the TP ranks in aligned, equal parts.
  return round_up(bytes, kTileAlignment * mesh().tp);
}

Operand Microbatch::in_frame(std::string name, Segment segment, int64_t bytes) {
  return emitter_.append({std::move(name), segment, bytes, 0, false, chunk_},
                         frame_bytes_[segment]);
}

void Microbatch::forget_scratch() {
  std::erase_if(storage_, [&](const auto& entry) { return !segments_.contains(entry.first); });
}

const Microbatch::Storage& Microbatch::storage(ValueId id) {
  Storage& found = storage_[id];
  if (!found.tile_starts.empty()) return found;
  found.tile_starts = {0};
  for (int slice = slices(id).begin; slice < slices(id).end; ++slice) {
    for (int grain = held_grains(id).begin; grain < held_grains(id).end; ++grain) {
      found.tile_starts.push_back(found.tile_starts.back() + stride_bytes(id, slice, grain));
    }
  }
  const std::string name = 'v' + std::to_string(id);
  const int64_t bytes = is_handed_over(id) ? round_up(grains(), mesh().tp) * stride_bytes(id, 0, 0)
                                           : found.tile_starts.back();
  const auto segment = segments_.find(id);
  found.buffer = segment == segments_.end() ? emitter_.scratch(name, bytes)
                                            : in_frame(name, segment->second, bytes);
  return found;
}

Operand Microbatch::all(ValueId id) { return padded(id).part(0, storage(id).tile_starts.back()); }

Operand Microbatch::for_block(ValueId id, int block) {
  if (!placement().splits_grains(block) || mode(id) == TpMode::Grains) return all(id);
  const Range wanted = placement().tp_grains(TpMode::Grains, at().tp_rank, grains());
  return all(id).part(wanted.begin * stride_bytes(id, 0, 0),
                      wanted.size() * stride_bytes(id, 0, 0));
}

TensorView Microbatch::tile(ValueId id, int slice, int grain) {
  const Value& value = graph_.values[id];
  if (value.sharding == Sharding::Replicated) slice = 0;
  const Shape shape = value.tile(slice, grains_[grain]);
  const Range held = held_grains(id);
  const int64_t start =
      storage(id).tile_starts[(slice - slices(id).begin) * held.size() + grain - held.begin];
  return {all(id).part(start, stride_bytes(id, slice, grain)), shape};
}

}  // namespace isotrain
