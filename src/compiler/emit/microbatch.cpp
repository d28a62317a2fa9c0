#include "compiler/emit/microbatch.h"

#include "compiler/emit/epilogues.h"
#include "compiler/emit/views.h"
#include "compiler/passes/passes.h"
#include "ir/view_fusion.h"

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
  choose_shared();
  const Plan& plan = emitter.plan();
  const auto fused = std::make_shared<std::vector<Block>>(blocks_.begin(), blocks_.end());
  if (plan.device == DeviceKind::Cpu) {
    fuse_products(*fused);
  } else {
    use_views(graph_, *fused,
              {std::span(placement().modes).subspan(placement().blocks(chunk_).begin),
               mesh().tp == 1, plan.joins_slices, streams_weights(plan.layout, mesh())});
  }
  drop_copies(*fused);
  blocks_ = *fused;
  fused_blocks_ = fused;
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
         {std::tuple(i - 1, block.inputs, block.input_gradients),
          std::tuple(i + 1, block.output_gradients, block.outputs)}) {
      const bool arrives = neighbour >= 0 && !own.contains(neighbour);
      for (const ValueId id : taken) {
        if (arrives) modes_[id] = mode;  // a TP rank is sent only its own grains
      }
      if (!placement().splits_grains(neighbour)) handed_over_.insert(given.begin(), given.end());
    }
  }
}

void Microbatch::fuse_products(std::vector<Block>& blocks) const {
  const Plan& plan = emitter_.plan();
  if (plan.network->type != DType::F32 || grains_.empty()) return;
  std::vector<int> sizes = grains_;
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  const bool exact = emitter_.state().weights.sums.entry.type == DType::I64;
  for (int i = placement().blocks(chunk_).begin; Block & block : blocks) {
    const TpMode mode = placement().modes[i++];
    const bool together = plan.joins_slices && (mode != TpMode::Slices || mesh().tp == 1);
    block = with_epilogues(*plan.network, graph_, std::move(block), {sizes, together, exact});
  }
}

/// A value that has the bytes of another shares its buffer, unless one of them travels.
void Microbatch::drop_copies(std::vector<Block>& blocks) {
  std::unordered_set<ValueId> leaving{graph_.logits};
  for (const auto* ids : {&blocks.back().outputs, &blocks.front().input_gradients})
    leaving.insert(ids->begin(), ids->end());
  const auto stays = [&](ValueId id) { return !is_handed_over(id) && !shared_.contains(id); };
  const auto is_needless = [&](const Node& node) {
    if (!only_reshapes(graph_, node)) return false;
    const ValueId from = node.inputs[0];
    const ValueId to = node.outputs[0];
    if (leaving.contains(to) || !stays(from) || !stays(to) || mode(from) != mode(to)) return false;
    owners_[to] = from;
    return true;
  };
  for (Block& block : blocks) {
    std::erase_if(block.forward, is_needless);
    std::erase_if(block.backward, is_needless);
  }
}

ValueId Microbatch::owner(ValueId id) const {
  for (auto found = owners_.find(id); found != owners_.end(); found = owners_.find(id))
    id = found->second;
  return id;
}

/// The residual stream and the norms' inputs, where backward passes read them and all of those are
/// in blocks that keep shares.
void Microbatch::choose_shared() {
  const Layout& layout = emitter_.plan().layout;
  if (!shards_activations(layout, TpMode::Slices) || emit().plan().foreign) return;
  std::unordered_set<ValueId> suited;
  for (const Block& block : blocks_) {
    for (const auto* ids : {&block.inputs, &block.outputs}) suited.insert(ids->begin(), ids->end());
    for (const Node& node : block.forward) {
      if (node.norm() != Op::Norm::None) suited.insert(node.inputs[0]);
    }
  }
  std::unordered_set<ValueId> wanted_whole;
  int index = placement().blocks(chunk_).begin;
  for (const Block& block : blocks_) {
    auto& read = shards_activations(layout, placement().modes[index++]) ? shared_ : wanted_whole;
    for (const Node& node : block.backward) read.insert(node.inputs.begin(), node.inputs.end());
  }
  std::erase_if(shared_, [&](ValueId id) {
    return !suited.contains(id) || wanted_whole.contains(id) || graph_.is_input(id) ||
           graph_.values[id].sharding != Sharding::Replicated || mode(id) == TpMode::Grains;
  });
}

TpMode Microbatch::mode(ValueId id) const {
  const auto found = modes_.find(id);
  return found == modes_.end() ? TpMode::Slices : found->second;
}

std::vector<Range> Microbatch::grain_runs(ValueId id) const {
  const bool batches = emitter_.plan().device == DeviceKind::Cuda;
  std::vector<Range> runs;
  for (int grain = own_grains(id).begin; grain < own_grains(id).end; ++grain) {
    if (!batches || runs.empty() || grains_[grain] != grains_[grain - 1])
      runs.push_back({grain, grain});
    ++runs.back().end;
  }
  return runs;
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
        if (made.contains(owner(id)) && !shared_.contains(id)) segments_[owner(id)] = segment;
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
  for (const auto& [ids, segment] :
       {std::pair(&blocks_.front().inputs, Segment::Arrival),
        {&blocks_.back().outputs, Segment::Departure},
        {&blocks_.back().output_gradients, Segment::GradientArrival},
        {&blocks_.front().input_gradients, Segment::GradientDeparture}}) {
    for (const ValueId id : *ids) segments_[id] = segment;
  }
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
  regathered_.clear();
  std::erase_if(storage_, [&](const auto& entry) { return !segments_.contains(entry.first); });
}

Microbatch::Storage Microbatch::lay_out(ValueId id, std::optional<Segment> segment) {
  std::vector<int64_t> starts{0};
  for (int slice = slices(id).begin; slice < slices(id).end; ++slice) {
    for (int grain = held_grains(id).begin; grain < held_grains(id).end; ++grain)
      starts.push_back(starts.back() + stride_bytes(id, slice, grain));
  }
  const std::string name = 'v' + std::to_string(id);
  const int64_t bytes =
      is_handed_over(id) ? round_up(grains(), mesh().tp) * stride_bytes(id, 0, 0) : starts.back();
  return {segment ? in_frame(name, *segment, bytes) : emitter_.scratch(name, bytes),
          std::move(starts)};
}

const Microbatch::Storage& Microbatch::storage(ValueId id) {
  id = owner(id);
  if (const auto again = regathered_.find(id); again != regathered_.end()) return again->second;
  Storage& found = storage_[id];
  if (found.tile_starts.empty()) {
    const auto segment = segments_.find(id);
    found = lay_out(id, segment == segments_.end() ? std::nullopt : std::optional(segment->second));
  }
  return found;
}

Operand Microbatch::share(ValueId id) {
  const auto [entry, is_new] = shares_.try_emplace(id);
  if (is_new)
    entry->second =
        in_frame('v' + std::to_string(id) + "_share", Segment::Stash, all(id).bytes / mesh().tp);
  return entry->second;
}

Operand Microbatch::regathered(ValueId id) {
  regathered_[id] = lay_out(id, std::nullopt);
  return all(id);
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
