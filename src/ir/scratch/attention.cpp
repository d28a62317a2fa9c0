#include "ir/scratch/attention.h"

namespace isotrain {

namespace {

constexpr int64_t kMostFusedBytes = int64_t{2} << 30;
constexpr int64_t kMostUnfusedBytes = 128 << 20;

/// For each head and sample, cuDNN's deterministic gradient keeps a padded 16-bit matrix, and a sum
/// for each token.
int64_t fused_gradient_bytes(const Shape& qkv, int64_t head_width) {
  const int64_t padded = round_up(qkv.w, 128);
  return qkv.c / 3 / head_width * (padded * padded * 2 + qkv.w * 4);
}

int64_t fused_bytes(const Attention& op, const Signature& tiles) {
  if (op.pass == Attention::Pass::Forward || !cudnn_fuses(op, tiles)) return 0;
  return round_up(fused_samples(op, tiles) * fused_gradient_bytes(op.qkv(tiles), op.head_width),
                  256);
}

/// Copies of the operands that lie head by head, and each matrix of scores in two types.
int64_t unfused_bytes(const Attention& op, const Shape& qkv, int64_t samples) {
  const int64_t part = round_up(flat(samples * qkv.w * qkv.c / 3, qkv.type).bytes(), 256);
  const int64_t scores = samples * qkv.c / 3 / op.head_width * qkv.w * round_up(qkv.w, 8);
  const int64_t matrix =
      round_up(flat(scores).bytes(), 256) + round_up(flat(scores, qkv.type).bytes(), 256);
  return op.pass == Attention::Pass::Forward ? 4 * part + matrix : 7 * part + 2 * matrix;
}

}  // namespace

bool cudnn_fuses(const Attention& op, const Signature& tiles) {
  return is_16_bit(op.qkv(tiles).type) && op.head_width % 8 == 0 && op.extras.dropout == 0;
}

int64_t unfused_samples(const Attention& op, const Signature& tiles) {
  const Shape qkv = op.qkv(tiles);
  // Where it is only the fallback, it gets little more room than cuDNN.
  const int64_t room = cudnn_fuses(op, tiles)
                           ? std::max(fused_bytes(op, tiles), kMostUnfusedBytes / 8)
                           : kMostUnfusedBytes;
  const int64_t most = std::max<int64_t>(room / unfused_bytes(op, qkv, 1), 1);
  return ceil_div(qkv.n, ceil_div(qkv.n, most));
}

int64_t fused_samples(const Attention& op, const Signature& tiles) {
  const Shape all = op.qkv(tiles);
  if (op.pass == Attention::Pass::Forward) return all.n;
  // Each round then starts on the 16 bytes that cuDNN asks for, also in the saved sums.
  const int64_t unit = op.extras.has_bias ? 8 : 4;
  const int64_t most =
      std::max(kMostFusedBytes / fused_gradient_bytes(all, op.head_width) / unit * unit, unit);
  return std::min(all.n, round_up(ceil_div(all.n, ceil_div(all.n, most)), unit));
}

int64_t attention_workspace(const Attention& op, const Signature& tiles, DeviceKind device) {
  const Shape qkv = op.qkv(tiles);
  if (device == DeviceKind::Cpu) {
    const HeadScratch room(qkv.w, op.head_width);
    const int64_t matrices = (op.pass == Attention::Pass::Forward ? 1 : 2);
    const int64_t copies = op.pass == Attention::Pass::Forward ? 4 : 7;
    const int64_t turned = op.extras.any() ? HeadScratch::kStrip * (room.tokens + 16) : 0;
    return flat((copies * room.tokens + room.stride) * room.width + matrices * qkv.w * room.stride +
                turned)
        .bytes();
  }

  return library_workspace(tiles.bytes()) +
         std::max(unfused_bytes(op, qkv, unfused_samples(op, tiles)), fused_bytes(op, tiles));
}

}  // namespace isotrain
