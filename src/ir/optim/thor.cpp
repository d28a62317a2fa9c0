#include "ir/optim/thor.h"

#include <fmt/format.h>

#include "ir/scratch/conv.h"
#include "ir/scratch/product.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

std::string Factors::describe() const {
  return fmt::format("factors {}{}", window.describe(), mean_loss ? "" : " of a sum");
}

FactorLayout Factors::layout(const Signature& tiles) const {
  return FactorLayout({tiles.inputs[0].c, window.size, window.size, tiles.inputs[1].c});
}

double Factors::flops(const Signature& tiles) const {
  const FactorLayout of = layout(tiles);
  const int64_t entries =
      of.depth * FactorLayout::width(0, of.depth) + of.outputs * FactorLayout::width(0, of.outputs);
  return 2.0 * static_cast<double>(tiles.inputs[0].rows() * entries);
}

double Invert::flops(const Signature& tiles) const {
  return 7.0 / 3 * kFactorWidth * static_cast<double>(tiles.outputs[0].elements());
}

double Precondition::flops(const Signature& tiles) const {
  const FactorLayout of(tiles.outputs[0]);
  return 2.0 * static_cast<double>(
                   of.depth * of.outputs *
                   (FactorLayout::width(0, of.depth) + FactorLayout::width(0, of.outputs)));
}

Graph with_factors(const Network& network) {
  Graph graph = network.training;
  const ValueId control =
      graph.add({.tiles = {records<StepControl>()}, .role = Role::Control, .per_sample = false});
  for (Block& block : graph.blocks) {
    std::vector<Node> nodes;
    for (const Node& node : block.backward) {
      nodes.push_back(node);
      const auto* conv = dynamic_cast<const Conv*>(node.op.get());
      if (conv == nullptr || conv->pass != Conv::Pass::WeightGradient) continue;
      Value factors = graph.values[node.outputs[0]];
      if (factors.parameter < 0 || !is_preconditioned(network.parameters[factors.parameter]))
        continue;
      factors.role = Role::Factor;
      for (Shape& tile : factors.tiles) tile = FactorLayout(tile).shape();
      nodes.push_back({NodeKind::Compute,
                       make_op<Factors>(conv->window, network.loss != Loss::Sum),
                       {node.inputs[0], node.inputs[1], control},
                       {graph.add(std::move(factors))}});
    }
    block.backward = std::move(nodes);
  }
  return graph;
}

int64_t Factors::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  const Shape& y = tiles.inputs[0];
  const int64_t depth = window.pointwise() ? 0 : layout(tiles).depth;
  if (device == DeviceKind::Cpu) {
    return round_up(flat(std::min(y.rows(), kPatchesAtOnce) * depth).bytes(), 64) +
           ProductScratch({kFactorWidth, kFactorWidth, y.rows()}).bytes();
  }
  // As many unfolded patches as fit in 256 MiB, and at least a run of them.
  const int64_t patch_bytes = flat(depth, y.type).bytes();
  return library_workspace(tiles.bytes()) +
         std::min(std::max<int64_t>(256 << 20, kRun * patch_bytes), y.rows() * patch_bytes);
}

int64_t Invert::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return 2 * (device == DeviceKind::Cpu ? kFactorElements : tiles.outputs[0].elements()) *
         static_cast<int64_t>(sizeof(double));
}

int64_t Precondition::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  const Shape& weight = tiles.outputs[0];
  return round_up(weight.bytes(), 256) +
         (device == DeviceKind::Cuda
              ? library_workspace(tiles.bytes())
              : ProductScratch({weight.n, weight.elements() / weight.n, kFactorWidth}).bytes());
}

GpuPasses Precondition::gpu_passes(const OperandBytes& on) const {
  const FactorLayout layout(on.tiles().outputs[0]);
  const auto products = [](int64_t length) {
    return (length >= kFactorWidth ? 1 : 0) + (length % kFactorWidth != 0 ? 1 : 0);
  };
  return {products(layout.depth) + products(layout.outputs), on.in(0) + 4 * on.out(0)};
}

}  // namespace isotrain
