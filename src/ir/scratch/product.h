#pragma once

#include "base/numerics/order.h"

namespace isotrain {

struct GemmSize {
  int64_t rows, columns, depth;
};

/// The room that the CPU's matrix product works in, in floats, with vectors of any width. It grows
/// with each of the sizes, up to about 3 MiB.
struct ProductScratch {
  /// A block of the result has at most this many rows and columns.
  static constexpr int64_t kMostRows = 1584;
  static constexpr int64_t kMostColumns = 384;
  /// A pass over a block takes one run, or also the last if that is short.
  static constexpr int64_t kMostDepth = kRun + 64;
  /// A transposed left factor is packed so many strips of six rows at a time, with this stride.
  static constexpr int64_t kPackedStrips = 8;
  static constexpr int kCopiedRows = 8;  ///< of each strip, among which are its own
  static constexpr int64_t kStripStride = kCopiedRows * kMostDepth + 16;

  explicit constexpr ProductScratch(const GemmSize& size)
      : width(std::min(round_up(size.columns, 64), kMostColumns)),
        right(std::min(size.depth, kMostDepth) * width),
        left(std::min(ceil_div(size.rows, 6), kPackedStrips) * kStripStride),
        sums_stride(width + 16),
        sums(std::min(size.rows, size.depth > kMostDepth ? kMostRows : 8) * sums_stride) {}

  constexpr int64_t bytes() const { return 4 * (right + left + sums); }

  int64_t width;  ///< of a block
  int64_t right;  ///< a run of the right factor, packed
  int64_t left;
  int64_t sums_stride;
  int64_t sums;  ///< of a block that has no other place, until its epilogue
};

}  // namespace isotrain
