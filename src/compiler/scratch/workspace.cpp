#include "compiler/scratch/workspace.h"

#include <typeindex>
#include <unordered_map>

#include "compiler/scratch/attention.h"
#include "compiler/scratch/winograd.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/gelu.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/normalize.h"
#include "ir/optim/thor.h"

namespace isotrain {

namespace {

int64_t conv_workspace(const Conv& op, const Signature& tiles, DeviceKind device) {
  const auto [x, weight, y] = op.shapes(tiles);
  const int64_t taps = weight.h * weight.w;
  if (device == DeviceKind::Cuda) {
    const int64_t libraries = library_workspace(tiles.bytes());
    if (op.window.pointwise()) return libraries;
    // Unless the channels of both tensors suit it, cuDNN copies both. That room also holds unfolded
    // patches.
    const bool suits = x.c % 8 == 0 && y.c % 8 == 0 && (op.tf32 || is_16_bit(x.type));
    const auto copy_of = [&](const Shape& tensor) {
      return suits ? 0 : tensor.rows() * round_up(tensor.c, 8) * bytes_of(tensor.type);
    };
    const int64_t one_sample = flat(y.h * y.w * taps * weight.c).bytes();
    // A deterministic engine keeps each part of a split sum over the pixels by itself.
    const int64_t parts =
        op.pass == Conv::Pass::WeightGradient ? std::min<int64_t>(256 << 20, 8 * tiles.bytes()) : 0;
    // An A100's tensor cores compute a gradient in tf32 from copies of the tensors.
    const int64_t copies = op.tf32 && op.pass != Conv::Pass::Forward ? x.bytes() + y.bytes() : 0;
    return libraries + round_up(flat(weight.elements()).bytes(), 256) +
           round_up(std::max({copy_of(x) + copy_of(y), one_sample, parts, copies}), 256);
  }
  if (op.window.pointwise()) return 0;
  // A plan does not know the processor's vectors, so it has room for the choice with either width.
  const int64_t transforms =
      WinogradTiling::suits(op.window, x, y, 8) ? WinogradTiling(x, y).workspace_bytes : 0;
  if (WinogradTiling::suits(op.window, x, y, 16)) return transforms;
  // Room for the weight as a library packs it, where windows overlap, or for a few hundred unfolded
  // patches.
  const int64_t packed = op.window.size > op.window.stride
                             ? round_up(weight.n, 64) * round_up(weight.c, 64) * taps
                             : 0;
  const int64_t patches = std::min<int64_t>(y.rows(), 512) * taps * weight.c;
  return std::max(transforms, flat(std::max(packed, patches)).bytes() + (64 << 10));
}

int64_t batch_norm_workspace(const BatchNorm& /*op*/, const Signature& tiles, DeviceKind device) {
  if (device == DeviceKind::Cuda) return column_sums_workspace(tiles.inputs[0]);
  return 64 * (tiles.inputs[0].c + 256);  // sums and coefficients, by channel
}

int64_t factors_workspace(const Factors& op, const Signature& tiles, DeviceKind device) {
  const Shape& y = tiles.inputs[0];
  const int64_t depth = op.window.pointwise() ? 0 : op.layout(tiles).depth;
  if (device == DeviceKind::Cpu) return flat(std::min<int64_t>(y.rows(), 512) * depth).bytes();
  // The unfolded patches of as many samples as fit in 256 MiB, and at least of one.
  const int64_t sample_bytes = flat(y.h * y.w * depth, y.type).bytes();
  return library_workspace(tiles.bytes()) +
         std::clamp<int64_t>(256 << 20, sample_bytes, y.n * sample_bytes);
}

int64_t invert_workspace(const Invert& /*op*/, const Signature& tiles, DeviceKind device) {
  return 2 * (device == DeviceKind::Cpu ? kFactorElements : tiles.outputs[0].elements()) *
         static_cast<int64_t>(sizeof(double));
}

int64_t precondition_workspace(const Precondition& /*op*/, const Signature& tiles,
                               DeviceKind device) {
  return round_up(tiles.outputs[0].bytes(), 256) +
         (device == DeviceKind::Cuda ? library_workspace(tiles.bytes()) : 0);
}

/// On a GPU, a table of each channel's 256 results.
int64_t normalize_workspace(const Normalize& /*op*/, const Signature& tiles, DeviceKind device) {
  return device == DeviceKind::Cuda ? flat(tiles.inputs[0].c * 256).bytes() : 0;
}

int64_t column_sums(const Op& /*op*/, const Signature& tiles, DeviceKind device) {
  return device == DeviceKind::Cuda ? column_sums_workspace(tiles.inputs[0]) : 0;
}

using Sizer = int64_t (*)(const Op&, const Signature&, DeviceKind);

template <class T, auto kBytes>
std::pair<std::type_index, Sizer> row() {
  return {typeid(T), [](const Op& op, const Signature& tiles, DeviceKind device) {
            return kBytes(static_cast<const T&>(op), tiles, device);
          }};
}

}  // namespace

int64_t workspace_bytes(const Op& op, const Signature& tiles, DeviceKind device) {
  static const std::unordered_map<std::type_index, Sizer> sizers{
      row<Attention, attention_workspace>(),
      row<BatchNorm, batch_norm_workspace>(),
      row<GeluGradient, column_sums>(),
      row<Conv, conv_workspace>(),
      row<Factors, factors_workspace>(),
      row<Invert, invert_workspace>(),
      row<LayerNormGradient, column_sums>(),
      row<Normalize, normalize_workspace>(),
      row<Precondition, precondition_workspace>(),
      row<SumRows, column_sums>()};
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
