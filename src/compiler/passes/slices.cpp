#include "compiler/emit/batching.h"
#include "compiler/passes/passes.h"
#include "ir/ops/add.h"
#include "ir/ops/channels.h"

namespace isotrain {
namespace {

/// The TP ranks among which the slices of a value are shared out.
int tp_ranks_of(const Microbatch& microbatch, ValueId id) {
  return microbatch.mode(id) == TpMode::Slices ? microbatch.mesh().tp : 1;
}

void take_grain(const Microbatch& microbatch, ValueId id, int grain) {
  const Range own = microbatch.own_grains(id);
  microbatch.emit().take_tile(grain - own.begin, own.size());
}

/// Adds up the slices that this rank holds, into `whole`, or into a buffer laid out like it.
void sum_own_slices(Microbatch& microbatch, ValueId partial, ValueId whole, const Operand& sum) {
  const Range held = microbatch.slices(partial);
  for (const Range run : microbatch.grain_runs(partial)) {
    const int grain = run.begin;
    take_grain(microbatch, partial, grain);
    std::vector<TensorView> terms;
    for (int slice = held.begin; slice < held.end; ++slice) {
      terms.push_back(microbatch.tile(partial, slice, grain));
    }
    const Operand place = microbatch.tile(whole, 0, grain).operand;
    emit_over_grains(microbatch.emit(), make_op<Add>(), run.size(), terms,
                     {sum.part(place.offset, place.bytes), terms[0].shape});
  }
}

/// Each rank sums its own subtree. Then each TP rank climbs the rest of the tree for its share of
/// the elements. The transport only moves floats, so every addition is the one that a single rank
/// makes.
void all_reduce_slices(Microbatch& microbatch, ValueId partial, ValueId whole) {
  Emitter& emit = microbatch.emit();
  const int tp_ranks = tp_ranks_of(microbatch, partial);
  const Operand result = microbatch.all(whole);
  if (tp_ranks == 1) {
    sum_own_slices(microbatch, partial, whole, result);
    return;
  }
  Operand subtree = microbatch.all(partial);
  if (microbatch.slices(partial).size() > 1) {
    subtree = emit.scratch("subtree", result.bytes);
    sum_own_slices(microbatch, partial, whole, subtree);
  }
  const DType type = microbatch.graph().values[whole].tiles[0].type;
  if (emit.plan().foreign)
    return emit.collective(Action::AllReduce, Axis::Tensor, subtree, result, type);
  const Operand dealt = emit.scratch("dealt", result.bytes);
  emit.collective(Action::AllToAll, Axis::Tensor, subtree, dealt);

  const int64_t share_bytes = result.bytes / tp_ranks;
  const Shape share = flat(share_bytes / bytes_of(type), type);
  std::vector<TensorView> terms(tp_ranks);
  for (int tp_rank = 0; tp_rank < tp_ranks; ++tp_rank) {
    terms[tp_rank] = {dealt.part(tp_rank * share_bytes, share_bytes), share};
  }
  const Operand own = result.part(microbatch.at().tp_rank * share_bytes, share_bytes);
  emit.kernel(make_op<Add>(), terms, {{own, share}});
  emit.collective(Action::AllGather, Axis::Tensor, own, result);
}

void all_gather_slices(Microbatch& microbatch, ValueId split, ValueId whole) {
  Emitter& emit = microbatch.emit();
  const Value& value = microbatch.graph().values[split];
  Operand slices = microbatch.all(split);
  if (tp_ranks_of(microbatch, split) > 1) {
    slices = emit.scratch("gathered", slices.bytes * microbatch.mesh().tp);
    emit.collective(Action::AllGather, Axis::Tensor, microbatch.all(split), slices);
  }
  const int64_t run_bytes = slices.bytes / count_of(value.tiles);
  for (const Range run : microbatch.grain_runs(split)) {
    const int grain = run.begin;
    take_grain(microbatch, split, grain);
    const Operand in_run = microbatch.tile(split, microbatch.slices(split).begin, grain).operand;
    std::vector<TensorView> parts(value.tiles.size());
    for (int slice = 0; slice < count_of(parts); ++slice) {
      parts[slice] = {slices.part(slice * run_bytes + in_run.offset, in_run.bytes),
                      value.tile(slice, microbatch.samples(grain))};
    }
    emit_over_grains(emit, make_op<Concatenate>(Seam{value.axis, value.groups}), run.size(), parts,
                     microbatch.tile(whole, 0, grain));
  }
}

void split_slices(Microbatch& microbatch, ValueId whole, ValueId split) {
  const Range held = microbatch.slices(split);
  const Value& value = microbatch.graph().values[split];
  const Seam seam{value.axis, value.groups};
  int64_t first_channel = 0;
  for (int slice = 0; slice < held.end; ++slice) {
    for (const Range run :
         held.contains(slice) ? microbatch.grain_runs(split) : std::vector<Range>()) {
      take_grain(microbatch, split, run.begin);
      emit_over_grains(microbatch.emit(), make_op<TakeChannels>(first_channel, seam), run.size(),
                       {microbatch.tile(whole, 0, run.begin)},
                       microbatch.tile(split, slice, run.begin));
    }
    first_channel += seam.as_rows(value.tiles[slice]).c;
  }
}

}  // namespace

void emit_reshard(Microbatch& microbatch, const Node& node) {
  if (node.kind == NodeKind::AllReduce)
    all_reduce_slices(microbatch, node.inputs[0], node.outputs[0]);
  if (node.kind == NodeKind::AllGather)
    all_gather_slices(microbatch, node.inputs[0], node.outputs[0]);
  if (node.kind == NodeKind::Split) split_slices(microbatch, node.inputs[0], node.outputs[0]);
}

void emit_handover(Microbatch& microbatch, int block, PipelineAction::Pass pass) {
  const Block& maker = microbatch.graph().blocks[block];
  if (pass == PipelineAction::Pass::WeightGradient || microbatch.grains() == 0) return;
  for (const ValueId id :
       pass == PipelineAction::Pass::Forward ? maker.outputs : maker.input_gradients) {
    if (!microbatch.is_handed_over(id)) continue;
    const Operand all = microbatch.padded(id);
    const int64_t share_bytes = all.bytes / microbatch.mesh().tp;
    const Operand share = all.part(microbatch.at().tp_rank * share_bytes, share_bytes);
    const int64_t filled =
        microbatch.own_grains(id).size() * microbatch.tile(id, 0, 0).operand.bytes;
    microbatch.emit().clear(share.part(filled, share_bytes - filled));
    microbatch.emit().collective(Action::AllGather, Axis::Tensor, share, all);
  }
}

}  // namespace isotrain
