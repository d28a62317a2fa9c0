#include "ir/ops/attention.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/primitives/views.h"
#include "ir/scratch/attention.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

std::string Attention::describe() const {
  return fmt::format("attention{} d{}{}", pass == Pass::Forward ? "" : "_grad", head_width,
                     tf32 ? " tf32" : "");
}

double Attention::flops(const Signature& tiles) const {
  const Shape& y = pass == Pass::Forward ? tiles.outputs[0] : tiles.inputs[0];
  const double products = pass == Pass::Forward ? 2 : 5;
  return products * 2 * static_cast<double>(y.elements()) * static_cast<double>(y.w);
}

void Attention::differentiate(Backward& backward) const {
  backward.emit(
      make_op<Attention>(Pass::Gradient, head_width, tf32),
      {backward.output_gradient(), backward.input(0), backward.output(0), backward.output(1)}, {0});
}

ValueId attention(Builder& b, ValueId qkv, int64_t head_width) {
  qkv = b.by_channels(qkv);
  const auto has_whole_heads = [&](const Shape& tile) { return tile.c % (3 * head_width) == 0; };
  if (const Value all = b.value(qkv);
      all.groups != 3 || !std::ranges::all_of(all.tiles, has_whole_heads))
    qkv = b.replicated(qkv);
  if (const Shape tile = b.value(qkv).tiles[0]; tile.h != 1 || tile.c % (3 * head_width) != 0) {
    refuse(
        "attention needs a row of tokens with queries, keys and values in heads of {}, and gets "
        "{}x{}x{}; rearrange them",
        head_width, tile.h, tile.w, tile.c);
  }
  Value y = b.like(qkv, [](Shape& tile) { tile.c /= 3; });
  y.groups = 1;
  const Value saved =
      b.like(qkv, [&](Shape& tile) { tile = {1, tile.c / 3 / head_width, tile.w}; });
  return b.apply(make_op<Attention>(Attention::Pass::Forward, head_width, b.options().tf32), {qkv},
                 {y, saved});
}

ValueId attention_of_parts(Builder& b, const std::vector<ValueId>& parts, int64_t head_width) {
  return attention(b, concatenate({{b, parts[0]}, {b, parts[1]}, {b, parts[2]}}, -1), head_width);
}

int64_t Attention::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return attention_workspace(*this, tiles, device);
}

GpuPasses Attention::gpu_passes(const OperandBytes& on) const {
  const Shape& qkv = this->qkv(on.tiles());
  // cuDNN's gradient has a tensor of its own, with a sum for each of those that were saved.
  if (cudnn_fuses(*this, on.tiles()))
    return {ceil_div(qkv.n, fused_samples(*this, on.tiles())), on.tiles().bytes() + on.in(3)};
  const int64_t rounds = ceil_div(qkv.n, unfused_samples(*this, on.tiles()));
  const int64_t part = qkv.bytes() / 3;
  // A matrix of scores is written and read in fp32, and then in the operands' type.
  const int64_t scores = qkv.n * qkv.c / 3 / head_width * qkv.w * qkv.w;
  const int64_t size = bytes_of(qkv.type);
  if (pass == Attention::Pass::Forward) return {5 * rounds, 12 * part + scores * (8 + 2 * size)};
  return {9 * rounds, 24 * part + scores * (16 + 5 * size)};
}

}  // namespace isotrain
