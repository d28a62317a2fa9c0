#include "compiler/passes/passes.h"
#include "ir/ops/convert.h"

// What every TP rank has whole, it need not keep whole until the backward pass. That saves what
// sequence parallelism saves, for the same one further all-gather in a ViT's block. Only bytes are
// moved, so no sum changes its order.

namespace isotrain {

void emit_sharing(Microbatch& microbatch, const NodeRun& run) {
  for (const Node* node : run) {
    for (const auto* ids : {&node->inputs, &node->outputs}) {
      for (const ValueId id : *ids) {
        if (!microbatch.awaits_sharing(id)) continue;
        const Operand share = microbatch.share(id);
        const DType type = microbatch.graph().values[id].tiles[0].type;
        const Shape shape = flat(share.bytes / bytes_of(type), type);
        const Operand own =
            microbatch.all(id).part(microbatch.at().tp_rank * share.bytes, share.bytes);
        microbatch.emit().kernel(make_op<Convert>(), {{own, shape}}, {{share, shape}});
      }
    }
  }
}

void emit_regathering(Microbatch& microbatch, const NodeRun& run) {
  for (const Node* node : run) {
    for (const ValueId id : node->inputs) {
      if (!microbatch.awaits_regathering(id)) continue;
      microbatch.emit().collective(Action::AllGather, Axis::Tensor, microbatch.share(id),
                                   microbatch.regathered(id));
    }
  }
}

}  // namespace isotrain
