#define HWY_TARGET_INCLUDE "backend/cpu/product.cpp"
#include <hwy/foreach_target.h>

#include <span>

#include "backend/cpu/vectors/chains-inl.h"
#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// The result is computed in strips of rows, a panel of columns at a time.
constexpr int kStripRows = 6;
constexpr int kPanelVectors = kRegisters / 8;

/// A run of the right factor stays in the second-level cache, which is larger beside AVX-512.
constexpr int64_t kBlockColumns = kLanes == 16 ? ProductScratch::kMostColumns : 192;

/// A strip with fewer multiply-adds in a row is done in the time that asking for the next takes.
constexpr int64_t kLeastWorkToLookAhead = 4096;

/// Memory that the next strip needs. It is asked for in pieces, between the arithmetic of this one.
class Lookahead {
 public:
  static constexpr int kPieceBytes = 256;

  void clear() { next_ = end_ = 0; }

  /// At most a row of a block's fixed-point sums.
  HWY_INLINE void add(const void* start, int64_t bytes) {
    // More are written than are kept, so that this is a vector's store and no loop.
    for (int i = 0; i < kMostAtOnce; ++i)
      pieces_[end_ + i] = reinterpret_cast<uintptr_t>(start) + uintptr_t{kPieceBytes} * i;
    end_ = std::min(end_ + static_cast<int>((bytes + kPieceBytes - 1U) / kPieceBytes), kMostPieces);
  }

  /// Up to `most` of them.
  std::span<const uintptr_t> take(int64_t most) {
    const auto count = static_cast<int>(std::min<int64_t>(most, end_ - next_));
    next_ += count;
    return std::span(pieces_).subspan(next_ - count, count);
  }

 private:
  static constexpr int kMostPieces = 512;
  static constexpr int kMostAtOnce = round_up(kBlockColumns * 8 / kPieceBytes, 8);

  std::array<uintptr_t, kMostPieces + kMostAtOnce> pieces_;
  int next_ = 0, end_ = 0;
};

struct Strip {
  std::array<const float*, kStripRows> a;
  std::array<float*, kStripRows> c;
  int64_t rows, depth;
  bool accumulate;
};

/// One run of a strip, for the `columns` of one panel.
template <int Rows, int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_panel(const Strip& strip, const float* b, int64_t column,
                                             int64_t columns, Lookahead& ahead) {
  constexpr int kRound = 8;
  Chains<kLanes, Rows, Vectors> chains;
  const std::array a = strip.a;
  int64_t k = 0;
  const auto step = [&](int offset) {
    chains.add([&](int i) { return a[i] + k + offset; }, b + offset * Vectors * kLanes);
  };
  for (const uintptr_t piece : ahead.take(strip.depth / kRound)) {
    ISOTRAIN_UNROLL
    for (int offset = 0; offset < kRound; ++offset) {
      if (offset % 2 == 0)
        prefetch(std::bit_cast<const void*>(piece + offset * Lookahead::kPieceBytes / kRound));
      step(offset);
    }
    k += kRound;
    b += kRound * Vectors * kLanes;
  }
  for (; k + 4 <= strip.depth; k += 4, b += 4 * Vectors * kLanes) {
    ISOTRAIN_UNROLL
    for (int offset = 0; offset < 4; ++offset) step(offset);
  }
  for (; k < strip.depth; ++k, b += Vectors * kLanes) step(0);

  const bool accumulate = strip.accumulate;
  ISOTRAIN_UNROLL
  for (int i = 0; i < Rows; ++i) {
    if (i == Rows - 1 && i == strip.rows) break;
    float* c = strip.c[i] + column;
    ISOTRAIN_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      const int64_t count = j < Vectors - 1 ? kLanes : columns - j * kLanes;
      const Vector<> before = accumulate ? load(c + j * kLanes, count) : zeros();
      store(c + j * kLanes, before + chains.sums[i][j], count);
    }
  }
}

template <int Vectors = kPanelVectors>
void multiply_any_panel(const Strip& strip, const float* b, int64_t column, int64_t columns,
                        Lookahead& ahead) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes)
      return multiply_any_panel<Vectors - 1>(strip, b, column, columns, ahead);
  }
  if (strip.rows > 4) return multiply_panel<6, Vectors>(strip, b, column, columns, ahead);
  if (strip.rows > 2) return multiply_panel<4, Vectors>(strip, b, column, columns, ahead);
  multiply_panel<2, Vectors>(strip, b, column, columns, ahead);
}

/// The length of as few even parts as will do, as a multiple of `unit`.
int64_t even_part(int64_t length, int64_t most, int64_t unit) {
  return round_up(ceil_div(length, ceil_div(length, most)), unit);
}

/// With the terms that are left out.
int64_t full_depth(const Gemm& product) {
  const bool leaves_out = product.a.transposed && product.a.picked != nullptr;
  return leaves_out && product.size.depth > 0 ? product.a.picked[product.size.depth - 1] + 1
                                              : product.size.depth;
}

/// Takes a block of the result at a time, and in it a run at a time. It packs that part of the
/// right factor into panels, and passes the strips of the left factor over them.
class BlockedProduct {
 public:
  BlockedProduct(const Gemm& product, std::byte* room)
      : p_(product),
        size_(product.size),
        scratch_({size_.rows, size_.columns, full_depth(product)}),
        one_run_(full_depth(product) <= kRun),
        right_(reinterpret_cast<float*>(room)),
        left_(right_ + scratch_.right),
        sums_(left_ + scratch_.left),
        block_rows_(one_run_ ? size_.rows
                             : even_part(size_.rows, ProductScratch::kMostRows,
                                         ProductScratch::kRowsTransposed)),
        block_columns_(even_part(size_.columns, kBlockColumns, kPanelVectors * kLanes)) {}

  void run() {
    for (Block block = block_at(0, 0, 0); block.rows > 0;) {
      const Block next = after(block);
      pack_right(block);
      sweep(block, next);
      block = next;
    }
  }

 private:
  struct Block {
    int64_t row, column, term;
    int64_t rows, columns, depth;

    int64_t panel() const { return even_part(columns, kPanelVectors * kLanes, kLanes); }
  };

  Block block_at(int64_t row, int64_t column, int64_t term) const {
    int64_t end = std::min(term + kRun, size_.depth);
    if (const int64_t* picked = p_.a.picked; p_.a.transposed && picked != nullptr && term < end)
      end =
          std::lower_bound(picked + term, picked + end, round_up(picked[term] + 1, kRun)) - picked;
    return {row,
            column,
            term,
            std::min(block_rows_, size_.rows - row),
            std::min(block_columns_, size_.columns - column),
            end - term};
  }

  bool is_last_run(const Block& block) const { return block.term + block.depth == size_.depth; }

  Block after(const Block& block) const {
    if (!is_last_run(block)) return block_at(block.row, block.column, block.term + block.depth);
    if (block.column + block.columns < size_.columns)
      return block_at(block.row, block.column + block.columns, 0);
    return block_at(block.row + block.rows, 0, 0);
  }

  void pack_right(const Block& block) const {
    const int64_t panel = block.panel();
    if (p_.b.transposed) {
      for (int64_t first = 0; first < block.columns; first += panel) {
        const int64_t columns = std::min(panel, block.columns - first);
        transpose([&](int64_t i) { return p_.b.row(block.column + first + i) + block.term; },
                  columns, block.depth, right_ + first * block.depth, round_up(columns, kLanes));
      }
      return;
    }
    // Some rows at a time, so that reading and writing both go in runs of lines.
    constexpr int64_t kRows = 8;
    for (int64_t begin = 0; begin < block.depth; begin += kRows) {
      for (int64_t first = 0; first < block.columns; first += panel) {
        const int64_t columns = std::min(panel, block.columns - first);
        const int64_t width = round_up(columns, kLanes);
        float* to = right_ + first * block.depth + begin * width;
        for (int64_t k = begin; k < std::min(begin + kRows, block.depth); ++k, to += width) {
          const float* row = p_.b.row(block.term + k) + block.column + first;
          ISOTRAIN_UNROLL
          for (int i = 0; i < kPanelVectors * kLanes; i += kLanes) {
            if (i < columns) store(to + i, load(row + i, columns - i));
          }
        }
      }
    }
  }

  void sweep(const Block& block, const Block& next) {
    constexpr int64_t kTurned = ProductScratch::kRowsTransposed;
    const int64_t panel = block.panel();
    const int64_t right_share =
        ceil_div(p_.b.transposed ? next.columns : next.depth, ceil_div(block.rows, kStripRows));
    for (int64_t first = 0; first < block.rows; first += kStripRows) {
      if (p_.a.transposed && first % kTurned == 0) {
        transpose([&](int64_t k) { return p_.a.row(block.term + k) + block.row + first; },
                  block.depth, std::min(kTurned, block.rows - first), left_,
                  ProductScratch::kTransposedStride);
      }
      if (block.depth * block.columns >= kLeastWorkToLookAhead) {
        ahead_.clear();
        const bool is_last = first + kStripRows >= block.rows;
        ask_for_strip(is_last ? next : block, is_last ? 0 : first + kStripRows);
        if (p_.a.transposed) ask_for_turning(block, next, first);
        ask_for_right(next, first / kStripRows * right_share, right_share);
      }

      const Strip strip = strip_at(block, first);
      for (int64_t column = 0; column < block.columns; column += panel) {
        multiply_any_panel(strip, right_ + column * block.depth, column,
                           std::min(panel, block.columns - column), ahead_);
      }
      if (!p_.epilogue.finish || !is_last_run(block)) continue;
      for (int64_t i = 0; i < strip.rows; ++i)
        p_.epilogue.finish(block.row + first + i, block.column, block.columns, strip.c[i]);
    }
  }

  float* sums_of(const Block& block, int64_t row) const {
    if (p_.c.data != nullptr) return p_.c.row(block.row + row) + block.column;
    return sums_ + (one_run_ ? row % kStripRows : row) * scratch_.sums_stride;
  }

  HWY_INLINE Strip strip_at(const Block& block, int64_t first) const {
    Strip strip{{},
                {},
                std::min<int64_t>(kStripRows, block.rows - first),
                block.depth,
                p_.accumulate || block.term > 0};
    const float* transposed =
        left_ + first % ProductScratch::kRowsTransposed * ProductScratch::kTransposedStride;
    ISOTRAIN_UNROLL
    for (int i = 0; i < kStripRows; ++i) {
      const int64_t row = std::min(first + i, block.rows - 1);
      strip.a[i] = p_.a.transposed ? transposed + (row - first) * ProductScratch::kTransposedStride
                                   : p_.a.row(block.row + row) + block.term;
      strip.c[i] = sums_of(block, row);
    }
    return strip;
  }

  void ask_for_strip(const Block& block, int64_t first) {
    const int64_t end = std::min(first + kStripRows, block.rows);
    for (int64_t row = first; row < end && !p_.a.transposed; ++row)
      ahead_.add(p_.a.row(block.row + row) + block.term, block.depth * 4);
    for (int64_t row = first; row < end && (p_.c.data != nullptr || !one_run_); ++row)
      ahead_.add(sums_of(block, row), block.columns * 4);
    for (const Epilogue::Touched& touched : p_.epilogue.touched) {
      if (touched.data == nullptr || !is_last_run(block)) continue;
      const Rows<const char> rows{static_cast<const char*>(touched.data),
                                  touched.stride * touched.element_bytes, touched.picked};
      for (int64_t row = first; row < end; ++row) {
        ahead_.add(rows.row(block.row + row) + block.column * touched.element_bytes,
                   block.columns * touched.element_bytes);
      }
    }
  }

  /// A strip's share of what is transposed next.
  void ask_for_turning(const Block& block, const Block& next, int64_t first) {
    constexpr int64_t kTurned = ProductScratch::kRowsTransposed;
    constexpr int64_t kShare = kRun * kStripRows / kTurned;
    const int64_t row = round_up(first + 1, kTurned);
    const Block& of = row < block.rows ? block : next;
    const int64_t begin = first % kTurned / kStripRows * kShare;
    for (int64_t k = begin; of.rows > 0 && k < std::min(begin + kShare, of.depth); ++k)
      ahead_.add(p_.a.row(of.term + k) + of.row + (row < block.rows ? row : 0), kTurned * 4);
  }

  void ask_for_right(const Block& block, int64_t first, int64_t count) {
    const bool transposed = p_.b.transposed;
    const int64_t end = std::min(first + count, transposed ? block.columns : block.depth);
    for (int64_t i = first; block.rows > 0 && i < end; ++i) {
      ahead_.add(transposed ? p_.b.row(block.column + i) + block.term
                            : p_.b.row(block.term + i) + block.column,
                 (transposed ? block.depth : block.columns) * 4);
    }
  }

  const Gemm& p_;
  GemmSize size_;
  ProductScratch scratch_;
  bool one_run_;
  float *right_, *left_, *sums_;
  int64_t block_rows_, block_columns_;
  Lookahead ahead_;
};

}  // namespace

void multiply(const Gemm& product, std::byte* room) {
  if (product.size.rows > 0) BlockedProduct(product, room).run();
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
