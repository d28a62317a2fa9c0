#include "compiler/emit/division.h"

#include "ir/scratch/conv.h"

namespace isotrain {

namespace {

/// Whether each of a weight gradient's parts would transform or unfold all of the images.
bool repeats_work(const Conv& conv, const Signature& tiles, int parts) {
  const ConvMethod method = conv_method(conv, tiles);
  return method == ConvMethod::Winograd ||
         (method == ConvMethod::Patches && conv.rounds(tiles, parts) == 1);
}

bool deposits_more_than_it_reads(const Node& node, const Signature& tiles) {
  const auto* fused = node.op_as<FusedConv>();
  return fused != nullptr && fused->epilogue == FusedConv::Epilogue::Deposit &&
         2 * tiles.outputs[0].bytes() > tiles.inputs[0].bytes() + tiles.inputs[1].bytes();
}

}  // namespace

Division::Division(const Microbatch& microbatch, const Node& node, int slices) {
  const int threads = microbatch.emit().plan().threads();
  const int grains = microbatch.own_grains(node.outputs[0]).size();
  if (threads == 1 || grains == 0) return;
  const int parts = threads / grains;
  const Graph& graph = microbatch.graph();
  const Kernel first = graph.kernel(node, 0, microbatch.samples(0));
  const Conv* conv = conv_of(node.op.get());
  const bool is_of_weight = conv != nullptr && conv->pass == Conv::Pass::WeightGradient;
  if (is_of_weight && repeats_work(*conv, first.tiles, parts)) {
    const bool may_wait = node.may_wait && graph.values[node.outputs[0]].accumulated();
    if (parts > 1) by = may_wait && slices == 1 ? By::Nodes : By::Slices;
    flops = conv->flops(first.tiles) * (node.takes_all_slices ? graph.slices(node) : 1);
  } else if (deposits_more_than_it_reads(node, first.tiles)) {
    by = By::Weights;
  } else if (parts > 1 && !node.takes_all_slices) {
    const bool by_channels =
        node.norm() == Op::Norm::OfGrain && !sums_by_rows(first.tiles.inputs[0], parts);
    if (by_channels || !first.divides()) by = By::Slices;
  }
}

}  // namespace isotrain
