#include "compiler/emit/node_writer.h"
#include "compiler/passes/passes.h"

namespace isotrain {

void emit_pass(Microbatch& microbatch, PipelineAction::Pass pass, const std::set<int>& closing) {
  Emitter& emit = microbatch.emit();
  const bool forward = pass == PipelineAction::Pass::Forward;
  const std::vector<NodeRun> runs = nodes_of(microbatch.graph(), microbatch.blocks(), pass);
  ShardPrefetcher prefetcher(emit, microbatch.graph(), emit.state().weights, runs, closing);
  const std::unique_ptr<NodeWriter> writer =
      (emit.plan().device == DeviceKind::Cpu ? tile_writer : batch_writer)(microbatch, prefetcher);
  const auto write_block = [&](int run) {
    if (!forward) emit_regathering(microbatch, runs[run]);
    // The next block's shares travel while this one computes.
    if (!forward && run + 1 < count_of(runs)) emit_regathering(microbatch, runs[run + 1]);
    for (const Node* node : runs[run])
      node->kind == NodeKind::Compute ? writer->write(*node) : emit_reshard(microbatch, *node);
    writer->finish_block();
    if (forward) emit_sharing(microbatch, runs[run]);
  };

  const Range blocks = microbatch.placement().blocks(microbatch.chunk());
  for (int run = 0; run < count_of(runs); ++run) {
    const int block = forward ? blocks.begin + run : blocks.end - 1 - run;
    prefetcher.enter(run);
    emit.enter_block(block);
    if (microbatch.grains() > 0) write_block(run);
    emit.enter_block(-1);
    emit_handover(microbatch, block, pass);
    prefetcher.leave(run);
  }
  microbatch.forget_scratch();
}

}  // namespace isotrain
