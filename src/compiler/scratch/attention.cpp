#include "compiler/scratch/attention.h"

namespace isotrain {

namespace {

constexpr int64_t kMostFusedBytes = int64_t{2} << 30;

/// For each head and sample, cuDNN's deterministic gradient keeps a padded 16-bit matrix, and a sum
/// for each token.
int64_t fused_gradient_bytes(const Shape& qkv, int64_t head_width) {
  const int64_t padded = round_up(qkv.w, 128);
  return qkv.c / 3 / head_width * (padded * padded * 2 + qkv.w * 4);
}

}  // namespace

int64_t fused_samples(const Attention& op, const Signature& tiles) {
  const Shape& all = op.qkv(tiles);
  if (op.pass == Attention::Pass::Forward) return all.n;
  // Each round then starts on the 16 bytes that cuDNN asks for, also in the saved sums.
  constexpr int64_t kUnit = 4;
  const int64_t most =
      std::max(kMostFusedBytes / fused_gradient_bytes(all, op.head_width) / kUnit * kUnit, kUnit);
  return std::min(all.n, round_up(ceil_div(all.n, ceil_div(all.n, most)), kUnit));
}

int64_t attention_workspace(const Attention& op, const Signature& tiles, DeviceKind device) {
  const Shape& qkv = op.qkv(tiles);
  const int64_t matrices = op.pass == Attention::Pass::Forward ? 1 : 2;
  if (device == DeviceKind::Cpu) {
    const HeadScratch room(qkv.w, op.head_width);
    const int64_t copies = op.pass == Attention::Pass::Forward ? 4 : 7;
    return flat((copies * room.tokens + room.stride) * room.width + matrices * qkv.w * room.stride)
        .bytes();
  }

  // Matrix products take one head of all samples at a time, and keep each matrix in two types.
  const int64_t unfused =
      matrices * 2 * round_up(flat(qkv.n * qkv.w * round_up(qkv.w, 8)).bytes(), 256);
  const bool fuses =
      op.pass == Attention::Pass::Gradient && is_16_bit(qkv.type) && op.head_width % 8 == 0;
  const int64_t fused =
      fuses ? fused_samples(op, tiles) * fused_gradient_bytes(qkv, op.head_width) : 0;
  return library_workspace(tiles.bytes()) + std::max(unfused, round_up(fused, 256));
}

}  // namespace isotrain
