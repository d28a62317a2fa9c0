#include "ir/scratch/workspace.h"

#include <typeindex>
#include <unordered_map>

#include "ir/scratch/attention.h"
#include "ir/scratch/conv.h"
#include "ir/scratch/product.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/batched.h"
#include "ir/ops/bias.h"
#include "ir/ops/gelu.h"
#include "ir/ops/grouped_conv.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/normalize.h"
#include "ir/optim/orthogonalize.h"
#include "ir/optim/thor.h"

namespace isotrain {

namespace {

int64_t factors_workspace(const Factors& op, const Signature& tiles, DeviceKind device) {
  const Shape& y = tiles.inputs[0];
  const int64_t depth = op.window.pointwise() ? 0 : op.layout(tiles).depth;
  if (device == DeviceKind::Cpu) {
    return round_up(flat(std::min(y.rows(), kPatchesAtOnce) * depth).bytes(), 64) +
           ProductScratch({kFactorWidth, kFactorWidth, y.rows()}).bytes();
  }
  // As many unfolded patches as fit in 256 MiB, and at least a run of them.
  const int64_t patch_bytes = flat(depth, y.type).bytes();
  return library_workspace(tiles.bytes()) +
         std::min(std::max<int64_t>(256 << 20, kRun * patch_bytes), y.rows() * patch_bytes);
}

int64_t invert_workspace(const Invert& /*op*/, const Signature& tiles, DeviceKind device) {
  return 2 * (device == DeviceKind::Cpu ? kFactorElements : tiles.outputs[0].elements()) *
         static_cast<int64_t>(sizeof(double));
}

int64_t precondition_workspace(const Precondition& /*op*/, const Signature& tiles,
                               DeviceKind device) {
  const Shape& weight = tiles.outputs[0];
  return round_up(weight.bytes(), 256) +
         (device == DeviceKind::Cuda
              ? library_workspace(tiles.bytes())
              : ProductScratch({weight.n, weight.elements() / weight.n, kFactorWidth}).bytes());
}

/// A bundle's convolution, and copies of its three operands.
int64_t grouped_workspace(const GroupedConv& op, const Signature& tiles, DeviceKind device) {
  const Signature bundle = op.of_bundle(tiles);
  const auto [x, weight, y] = op.conv.shapes(bundle);
  const auto copy = [&](const Shape& shape) {
    return round_up((device == DeviceKind::Cpu ? flat(shape.elements()) : shape).bytes(), 256);
  };
  return round_up(workspace_bytes(op.conv, bundle, device), 256) + copy(weight) +
         (op.bundles(tiles) > 1 ? copy(x) + copy(y) : 0);
}

/// Two of the matrix, two of its Gram matrix, the rows' norms, and the products' own.
int64_t orthogonalize_workspace(const Orthogonalize& op, const Signature& tiles,
                                DeviceKind device) {
  const Orthogonalize::Arrangement whole = op.arrange(tiles);
  const auto floats = [](int64_t count) { return round_up(flat(count).bytes(), 256); };
  const int64_t longer = std::max(whole.rows, whole.columns);
  return 2 * floats(whole.rows * whole.columns) + 2 * floats(whole.side() * whole.side()) +
         floats(2 * whole.rows + 2) +
         (device == DeviceKind::Cuda
              ? library_workspace(tiles.inputs[0].bytes())
              : round_up(ProductScratch({longer, longer, longer}).bytes(), 64));
}

/// On a GPU, a table of each channel's 256 results.
int64_t normalize_workspace(const Normalize& /*op*/, const Signature& tiles, DeviceKind device) {
  return device == DeviceKind::Cuda ? flat(tiles.inputs[0].c * 256).bytes() : 0;
}

int64_t column_sums(const Op& /*op*/, const Signature& tiles, DeviceKind device) {
  return column_sums_workspace(tiles.inputs[0], device);
}

int64_t layer_norm_workspace(const LayerNormGradient& /*op*/, const Signature& tiles,
                             DeviceKind device) {
  return column_sums_workspace(tiles.inputs[0], device, layer_norm_run(tiles.inputs[0].type));
}

int64_t batched_workspace(const Batched& op, const Signature& /*tiles*/, DeviceKind device) {
  return op.workspaces() * round_up(workspace_bytes(op.tile, device), 256);
}

using Sizer = int64_t (*)(const Op&, const Signature&, DeviceKind);

template <class T, auto kBytes>
std::pair<std::type_index, Sizer> sizer_of() {
  return {typeid(T), [](const Op& op, const Signature& tiles, DeviceKind device) {
            return kBytes(static_cast<const T&>(op), tiles, device);
          }};
}

}  // namespace

int64_t workspace_bytes(const Op& op, const Signature& tiles, DeviceKind device) {
  static const std::unordered_map<std::type_index, Sizer> sizers{
      sizer_of<Attention, attention_workspace>(),
      sizer_of<Batched, batched_workspace>(),
      sizer_of<BatchNorm, column_sums>(),
      sizer_of<GeluGradient, column_sums>(),
      sizer_of<Conv, conv_workspace>(),
      sizer_of<Factors, factors_workspace>(),
      sizer_of<FusedConv, fused_conv_workspace>(),
      sizer_of<GroupedConv, grouped_workspace>(),
      sizer_of<Orthogonalize, orthogonalize_workspace>(),
      sizer_of<Invert, invert_workspace>(),
      sizer_of<LayerNormGradient, layer_norm_workspace>(),
      sizer_of<Normalize, normalize_workspace>(),
      sizer_of<Precondition, precondition_workspace>(),
      sizer_of<SumRows, column_sums>()};
  const auto found = sizers.find(typeid(op));
  return found == sizers.end() ? 0 : found->second(op, tiles, device);
}

int64_t workspace_bytes(const Kernel& kernel, DeviceKind device) {
  const Signature& tiles = kernel.tiles;
  int64_t bytes = workspace_bytes(*kernel.op, tiles, device);
  if (device != DeviceKind::Cpu) return bytes;
  for (const auto* operands : {&tiles.inputs, &tiles.outputs}) {
    for (const Shape& operand : *operands) {
      if (!kernel.needs_copy(operand, operands == &tiles.inputs)) continue;
      bytes = round_up(bytes, 256) + flat(operand.elements()).bytes();
    }
  }
  return bytes;
}

}  // namespace isotrain
