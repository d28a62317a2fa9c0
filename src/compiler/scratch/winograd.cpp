#include "compiler/scratch/winograd.h"

#include <algorithm>

namespace isotrain {

namespace {

/// Beyond this, the transformed weight would take more than 9 MiB.
constexpr int64_t kMostChannelPairs = 1 << 16;
/// Up to this, it takes at most 288 KiB.
constexpr int64_t kChannelPairsInCache = 2048;

int64_t squares_at_once(int64_t channels, int64_t squares, bool in_cache) {
  // A narrow layer's transforms stay in the second-level cache beside its weight. A wide layer's
  // weight comes from further away, so each reading of it serves more squares.
  const int64_t most = in_cache ? std::max<int64_t>(2048 / channels, 24) : 48;
  return round_up(ceil_div(squares, ceil_div(squares, most)), 8);
}

}  // namespace

bool WinogradTiling::suits(const ConvParams& window, const Shape& x, const Shape& y, int tp_ranks) {
  if (window.size != 3 || window.stride != 1 || window.padding != 1) return false;
  if (x.c % 8 != 0 || y.c % 8 != 0 || x.c * y.c > kMostChannelPairs) return false;
  if (std::min(x.c, y.c) < tp_ranks) return false;  // the transforms would cost all that is saved
  const int64_t squares = WinogradTiling(x, y).squares;
  return squares >= 24 && 10 * squares <= y.rows();  // a square must not lie mostly outside
}

WinogradTiling::WinogradTiling(const Shape& x, const Shape& y)
    : down(ceil_div(y.h, 4)),
      across(ceil_div(y.w, 4)),
      squares(y.n * down * across),
      in_cache(x.c * y.c <= kChannelPairsInCache),
      at_once(squares_at_once(x.c + y.c, squares, in_cache)),
      workspace_bytes(
          flat(36 * (stride(x.c * y.c) + stride(at_once * x.c) + stride(at_once * y.c)) +
               2 * round_up(x.c + y.c, 16) + 9 * x.c * kOutputsTurned)
              .bytes()) {}

}  // namespace isotrain
