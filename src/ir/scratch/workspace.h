#pragma once

#include "base/numerics/order.h"
#include "ir/device_kind.h"
#include "ir/op.h"
#include "ir/shape.h"

namespace isotrain {

/// A row of fewer channels is taken together with its neighbours.
inline constexpr int64_t kWideRow = 128;

/// The rows that a GPU's block takes of LayerNorm's gradient. In 16 bits, where the order is free,
/// they are few enough to make many blocks, and to be in cache for a second look.
constexpr int64_t layer_norm_run(const Shape& tile) {
  if (tile.type == DType::F32 || tile.c <= 96) return kRun;
  return tile.c <= 192 ? 128 : tile.c <= 1024 ? 64 : 32;
}

/// Room for the partial sums of two quantities over a tile's columns, and for a few coefficients
/// for each column.
constexpr int64_t column_sums_workspace(const Shape& tile, DeviceKind device,
                                        int64_t gpu_run = kRun) {
  if (device == DeviceKind::Cuda)
    return 8 * ceil_div(tile.rows(), gpu_run) * tile.c + 64 * (tile.c + 256);
  const int64_t runs = ceil_div(tile.rows(), kRun);
  return round_up((8 * (kColumnLanes + runs) + 16 * std::min<int64_t>(runs, kRowLanes)) * tile.c +
                      36 * tile.c + 24 * (kColumnLanes * kWideRow),
                  256);
}

/// Whether so many CPU threads share the sums down a tile's columns by runs of rows, as they share
/// the products around them. Otherwise they do by columns.
constexpr bool sums_by_rows(const Shape& tile, int parts) {
  return parts > 1 && tile.rows() > tile.c && tile.rows() >= 2 * kRun * parts;
}

/// By rows, they sum their runs in one round, and add all runs in the next.
constexpr int column_sums_rounds(const Shape& tile, int parts) {
  return sums_by_rows(tile, parts) ? 2 : 1;
}

/// What cuBLASLt and cuDNN may use for themselves in a call that touches `operand_bytes`. NVIDIA
/// recommends 32 MiB for Hopper.
constexpr int64_t library_workspace(int64_t operand_bytes) {
  return std::min<int64_t>(32 << 20, round_up((1 << 20) + 8 * operand_bytes, 256));
}

}  // namespace isotrain
