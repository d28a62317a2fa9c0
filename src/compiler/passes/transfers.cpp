#include <algorithm>

#include "compiler/passes/passes.h"

namespace isotrain {

namespace {

/// A host buffer laid out like a value's, with a port for each tile.
Operand stage_on_host(Microbatch& microbatch, ValueId id, int input, const std::string& name,
                      bool is_first_use = true) {
  const Operand staged = microbatch.in_frame(name, Segment::HostFrame, microbatch.all(id).bytes);
  const Range grains = microbatch.own_grains(id);
  for (int slice = microbatch.slices(id).begin; slice < microbatch.slices(id).end; ++slice) {
    for (int grain = grains.begin; grain < grains.end; ++grain) {
      const TensorView tile = microbatch.tile(id, slice, grain);
      microbatch.emit().port({input, grain, staged.part(tile.operand.offset, tile.operand.bytes),
                              tile.shape.bytes() / tile.shape.n, is_first_use, slice});
    }
  }
  return staged;
}

void upload_if_used(Microbatch& microbatch, int number) {
  const Input& input = microbatch.graph().inputs[number];
  const ValueId id = input.value;
  const auto uses = [id](const Node& node) { return std::ranges::count(node.inputs, id) > 0; };
  const auto reads = [&](const Block& block) { return std::ranges::any_of(block.forward, uses); };
  if (std::ranges::none_of(microbatch.placement().blocks_of(microbatch.graph(), microbatch.chunk()),
                           reads))
    return;
  const std::span earlier = std::span(microbatch.graph().blocks)
                                .first(microbatch.placement().blocks(microbatch.chunk()).begin);
  microbatch.emit().copy(
      stage_on_host(microbatch, id, number, input.name, std::ranges::none_of(earlier, reads)),
      microbatch.all(id));
}

/// From this stage to that of the chunk `step` further on.
int hop(const Microbatch& microbatch, int step) {
  return microbatch.emit().plan().placement.stage_of_chunk[microbatch.chunk() + step] -
         microbatch.at().stage;
}

}  // namespace

void emit_arrival(Microbatch& microbatch, bool forward, Microbatch* source) {
  const Graph& graph = microbatch.graph();
  // The small ones first.
  for (int input = count_of(graph.inputs) - 1; forward && input >= 0; --input)
    upload_if_used(microbatch, input);
  const Range blocks = microbatch.placement().blocks(microbatch.chunk());
  const std::span<const Block> own = microbatch.blocks();
  for (const ValueId id : forward ? own.front().inputs : own.back().output_gradients) {
    if (graph.is_input(id) || microbatch.all(id).bytes == 0) continue;
    if (source != nullptr) {
      microbatch.emit().copy(source->for_block(id, forward ? blocks.begin : blocks.end - 1),
                             microbatch.all(id));
    } else {
      microbatch.emit().receive(forward ? StreamId::ActivationsIn : StreamId::GradientsIn,
                                hop(microbatch, forward ? -1 : 1), microbatch.all(id));
    }
  }
}

void emit_departure(Microbatch& microbatch, bool forward) {
  const Range blocks = microbatch.placement().blocks(microbatch.chunk());
  const std::span<const Block> own = microbatch.blocks();
  for (const ValueId id : forward ? own.back().outputs : own.front().input_gradients) {
    const Operand message = microbatch.for_block(id, forward ? blocks.end : blocks.begin - 1);
    if (const int distance = hop(microbatch, forward ? 1 : -1); distance != 0 && message.bytes > 0)
      microbatch.emit().send(forward ? StreamId::ActivationsOut : StreamId::GradientsOut, distance,
                             message);
  }
}

void emit_logit_download(Microbatch& microbatch) {
  if (!microbatch.blocks().back().outputs.empty()) return;
  const ValueId logits = microbatch.graph().logits;
  const bool is_split = microbatch.mode(logits) == TpMode::Slices &&
                        microbatch.graph().values[logits].sharding == Sharding::Sharded;
  const bool has_its_own = microbatch.mode(logits) == TpMode::Grains
                               ? microbatch.own_grains(logits).size() > 0
                               : is_split || microbatch.at().tp_rank == 0;
  if (!has_its_own) return;
  microbatch.emit().copy(microbatch.all(logits),
                         stage_on_host(microbatch, logits, Port::kLogits, "logits"));
}

}  // namespace isotrain
