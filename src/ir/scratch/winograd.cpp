#include "ir/scratch/winograd.h"

#include <algorithm>

namespace isotrain {

namespace {

/// Up to this, a transformed weight takes at most 288 KiB.
constexpr int64_t kChannelPairsInCache = 2048;
constexpr int64_t kMostGpuBytes = 64 << 20;

/// Even rounds of whole runs.
int64_t squares_at_once(int64_t squares, int64_t most) {
  return round_up(ceil_div(squares, ceil_div(squares, std::max(most, kSquaresOfRun))),
                  kSquaresOfRun);
}

}  // namespace

WinogradTiling::WinogradTiling(const Shape& x, const Shape& y, CutAxis cut)
    : squares(y),
      x_channels(cut == CutAxis::Columns ? 2 * x.c : x.c),
      y_channels(cut == CutAxis::Rows ? 2 * y.c : y.c),
      x_width(cut == CutAxis::None ? x.c : 2 * x.c),
      y_width(cut == CutAxis::None ? y.c : 2 * y.c),
      in_cache(x_channels * y_channels <= kChannelPairsInCache),
      // A narrow layer's transforms stay in the second-level cache beside its weight. A wide
      // layer's weight comes from further away, so each reading of it serves more squares.
      at_once(squares_at_once(squares.count,
                              x_channels * y_channels > 4 * kChannelPairsInCache ? 128 : 32)),
      workspace_bytes(flat(kPoints * (stride(x_channels * y_channels) + stride(at_once * x_width) +
                                      stride(at_once * y_width)) +
                           2 * round_up(x.c + y.c, 16) + 9 * x.c * kOutputsTransposed)
                          .bytes()) {}

GpuWinogradTiling::GpuWinogradTiling(const Shape& x, const Shape& y)
    : squares(y),
      at_once(squares_at_once(squares.count, kMostGpuBytes / flat(kPoints * (x.c + y.c)).bytes())),
      workspace_bytes(flat(kPoints * (x.c * y.c + at_once * (x.c + y.c))).bytes()) {}

}  // namespace isotrain
