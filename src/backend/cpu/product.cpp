#define HWY_TARGET_INCLUDE "backend/cpu/product.cpp"
#include <hwy/foreach_target.h>

#include <cstring>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/strips-inl.h"
#include "backend/cpu/vectors/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// A run of the right factor stays in the second-level cache, which is larger beside AVX-512.
constexpr int64_t kBlockColumns = kLanes == 16 ? ProductScratch::kMostColumns : 256;

/// A strip with fewer multiply-adds in a row is done in the time that asking for the next takes.
constexpr int64_t kLeastWorkToLookAhead = 4096;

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

/// The part of a result that one thread computes. It is cut across its longer side.
struct Corner {
  explicit Corner(const Gemm& product) : end(product.size) {
    if (end.rows > end.columns) {
      std::tie(row, end.rows) = product.part.of(end.rows, 4);
    } else {
      std::tie(column, end.columns) = product.part.of(end.columns, 16);
    }
  }

  bool is_empty() const { return row == end.rows || column == end.columns; }

  int64_t row = 0, column = 0;
  GemmSize end;
};

/// Takes a block of the result at a time, and in it a run at a time. It packs that part of the
/// right factor into panels, and passes the strips of the left factor over them.
class BlockedProduct {
 public:
  BlockedProduct(const Gemm& product, std::byte* room)
      : p_(product),
        corner_(product),
        size_(corner_.end),
        scratch_({p_.size.rows, p_.size.columns, full_depth(product)}),
        one_pass_(full_depth(product) <= ProductScratch::kMostDepth),
        packs_left_(p_.a.transposed &&
                    (!is_compact(p_.a) || (size_.columns > kFew && p_.a.stride > kFew / 2))),
        packs_right_(p_.b.transposed || !is_compact(p_.b) || size_.rows > kFew * 3 / 2 ||
                     size_.columns % kLanes != 0),
        right_(reinterpret_cast<float*>(room)),
        left_(right_ + scratch_.right),
        sums_(left_ + scratch_.left),
        block_rows_(one_pass_ ? size_.rows
                              : even_part(size_.rows - corner_.row, ProductScratch::kMostRows,
                                          kPackedRows)),
        block_columns_(even_part(size_.columns - corner_.column, kBlockColumns, kPanelColumns)) {}

  void run() {
    for (Block block = block_at(corner_.row, corner_.column, 0); block.rows > 0;) {
      const Block next = after(block);
      if (packs_right_) pack_right(block);
      sweep(block, next);
      block = next;
    }
  }

 private:
  static constexpr int64_t kPackedStrips = ProductScratch::kPackedStrips;
  static constexpr int64_t kPackedRows = kPackedStrips * kStripRows;
  static constexpr int kCopiedRows = ProductScratch::kCopiedRows;

  /// A factor is not worth packing for about so many rows or columns of the other.
  static constexpr int64_t kFew = 64;

  /// Only a block's last strips ask for the next part of the right factor. What the earlier ones
  /// asked for would have left the second-level cache again.
  static constexpr int64_t kStripsThatAsk = 24;

  struct Block {
    int64_t row, column, term;
    int64_t rows, columns, depth;
    int64_t run;  ///< the terms of its first run. The last run joins it, if that is short

    int64_t strips() const { return ceil_div(rows, kStripRows); }
    int64_t panel() const { return even_part(columns, kPanelColumns, kLanes); }
  };

  /// Whether a run of its rows spreads well enough over the caches' sets to be read where it lies.
  static bool is_compact(const Matrix& matrix) {
    return matrix.picked == nullptr && matrix.stride <= 256;
  }

  /// The column of `a` at which a term lies.
  int64_t column_of(int64_t term) const {
    const int64_t half = size_.depth / 2;
    return p_.second_run == nullptr || term < half ? term : p_.second_run - p_.a.data + term - half;
  }

  int64_t end_of_run(int64_t term) const {
    if (p_.second_run != nullptr) return std::min(term + size_.depth / 2, size_.depth);
    const int64_t end = std::min(term + kRun, size_.depth);
    const int64_t* picked = p_.a.picked;
    if (!p_.a.transposed || picked == nullptr || term == end) return end;
    return std::lower_bound(picked + term, picked + end, round_up(picked[term] + 1, kRun)) - picked;
  }

  Block block_at(int64_t row, int64_t column, int64_t term) const {
    const int64_t end = end_of_run(term);
    const bool takes_rest =
        size_.depth - term <= ProductScratch::kMostDepth && end_of_run(end) == size_.depth;
    return {row,
            column,
            term,
            std::min(block_rows_, size_.rows - row),
            std::min(block_columns_, size_.columns - column),
            (takes_rest ? size_.depth : end) - term,
            end - term};
  }

  bool is_last_run(const Block& block) const { return block.term + block.depth == size_.depth; }

  Block after(const Block& block) const {
    if (!is_last_run(block)) return block_at(block.row, block.column, block.term + block.depth);
    if (block.column + block.columns < size_.columns)
      return block_at(block.row, block.column + block.columns, 0);
    return block_at(block.row + block.rows, corner_.column, 0);
  }

  void pack_right(const Block& block) const {
    const int64_t panel = block.panel();
    const Matrix b = p_.b;
    if (b.transposed) {
      for (int64_t first = 0; first < block.columns; first += panel) {
        const int64_t columns = std::min(panel, block.columns - first);
        transpose([&](int64_t i) { return b.row(block.column + first + i) + block.term; }, columns,
                  block.depth, right_ + first * block.depth, round_up(columns, kLanes));
      }
      return;
    }
    // Some rows at a time, so that reading and writing both go in runs of lines.
    constexpr int64_t kRows = 8;
    for (int64_t begin = 0; begin < block.depth; begin += kRows) {
      const int64_t rows = std::min(kRows, block.depth - begin);
      std::array<const float*, kRows> from;
      for (int k = 0; k < kRows; ++k)
        from[k] = b.row(block.term + begin + std::min<int64_t>(k, rows - 1)) + block.column;
      for (int64_t first = 0; first < block.columns; first += panel) {
        const int64_t columns = std::min(panel, block.columns - first);
        const int64_t width = round_up(columns, kLanes);
        float* to = right_ + first * block.depth + begin * width;
        const auto copy = [&](int64_t count, int64_t length, int64_t stride) {
          ISOTRAIN_UNROLL
          for (int k = 0; k < kRows; ++k) {
            ISOTRAIN_UNROLL
            for (int i = 0; i < kPanelColumns; i += kLanes) {
              if (k < count && i < length)
                store(to + k * stride + i, load(from[k] + first + i, length - i));
            }
          }
        };
        if (rows == kRows && columns == kPanelColumns) {
          copy(kRows, kPanelColumns, kPanelColumns);
        } else {
          copy(rows, columns, width);
        }
      }
    }
  }

  /// Two strips of four rows are faster than one of six and one of two.
  static int64_t first_row(const Block& block, int64_t strip) {
    const int64_t first = strip * kStripRows;
    return strip > 0 && first + 2 == block.rows ? first - 2 : std::min(first, block.rows);
  }

  /// The first of a packed strip's rows.
  int64_t first_packed(const Block& block, int64_t strip) const {
    return std::max<int64_t>(
        std::min(block.row + first_row(block, strip), size_.rows - kCopiedRows), 0);
  }

  /// Copies `kPackedStrips` of a transposed factor, term by term.
  HWY_FLATTEN void pack_left(const Block& block, int64_t first_strip) const {
    const int64_t strips = std::min(kPackedStrips, block.strips() - first_strip);
    std::array<int64_t, kPackedStrips> starts{};
    for (int64_t i = 0; i < strips; ++i) starts[i] = first_packed(block, first_strip + i);
    const Matrix a = p_.a;
    const auto copy = [&](int64_t count, int64_t rows) {
      float* to = left_;
      for (int64_t k = block.term, end = k + block.depth; k < end; ++k, to += kCopiedRows) {
        const float* from = a.row(k);
        for (int64_t i = 0; i < count; ++i) {
          float* strip = to + i * ProductScratch::kStripStride;
          if (rows == kCopiedRows && kLanes >= kCopiedRows) {
            store(strip, load<std::min(kLanes, kCopiedRows)>(from + starts[i]));
          } else {
            std::memcpy(strip, from + starts[i], rows * sizeof(float));
          }
        }
      }
    };
    if (strips == kPackedStrips) return copy(kPackedStrips, kCopiedRows);
    size_.rows >= kCopiedRows ? copy(strips, kCopiedRows) : copy(strips, size_.rows);
  }

  HWY_INLINE void look_ahead(const Block& block, const Block& next, int64_t number,
                             int64_t right_share) {
    const bool is_last = number + 1 == block.strips();
    ask_for_strip(is_last ? next : block, is_last ? 0 : first_row(block, number + 1));
    if (p_.a.transposed) ask_for_left(block, next, number * kStripRows);
    const int64_t shares_before = number - std::max<int64_t>(block.strips() - kStripsThatAsk, 0);
    if (shares_before >= 0) ask_for_right(next, shares_before * right_share, right_share);
  }

  /// The run that starts at the block's `term`.
  HWY_INLINE void add_run(const Block& block, int64_t panel, const Strip& strip, int64_t term,
                          Lookahead::Cursor& cursor) const {
    int64_t whole = 0;
    if (packs_right_ && strip.rows == kStripRows && panel == kPanelColumns) {
      whole = block.columns / kPanelColumns;
      (strip.accumulate ? multiply_whole_panels<true>
                        : multiply_whole_panels<false>)(strip, right_ + term * panel,
                                                        panel * block.depth, whole, cursor);
    }
    for (int64_t column = whole * panel; column < block.columns; column += panel) {
      const int64_t columns = std::min(panel, block.columns - column);
      const int64_t step = packs_right_ ? round_up(columns, kLanes) : p_.b.stride;
      const float* b = packs_right_ ? right_ + column * block.depth
                                    : p_.b.row(block.term) + block.column + column;
      multiply_any_panel(strip, {b + term * step, step, column, columns}, cursor);
    }
  }

  void sweep(const Block& block, const Block& next) {
    const int64_t panel = block.panel();
    const int64_t panels = ceil_div(block.columns, panel);
    const int64_t right_share = ceil_div(p_.b.transposed ? next.columns : next.depth,
                                         std::min(block.strips(), kStripsThatAsk));
    for (int64_t number = 0; number < block.strips(); ++number) {
      if (packs_left_ && number % kPackedStrips == 0) pack_left(block, number);
      if (block.depth * block.columns >= kLeastWorkToLookAhead)
        look_ahead(block, next, number, right_share);

      Strip strip = strip_at(block, number);
      Lookahead::Cursor cursor = ahead_.take(block.depth * panels);
      add_run(block, panel, strip, 0, cursor);
      if (block.run < block.depth) {
        for (const float*& row : strip.a)
          row += (column_of(block.term + block.run) - column_of(block.term)) * strip.a_step;
        strip.depth = block.depth - block.run;
        strip.accumulate = true;
        add_run(block, panel, strip, block.run, cursor);
      }
      if (!p_.epilogue.finish || !is_last_run(block)) continue;
      for (int64_t i = 0; i < strip.rows; ++i)
        p_.epilogue.finish(block.row + first_row(block, number) + i, block.column, block.columns,
                           strip.c[i]);
    }
  }

  float* sums_of(const Block& block, int64_t row) const {
    if (p_.c.data != nullptr) return p_.c.row(block.row + row) + block.column;
    return sums_ + (one_pass_ ? row % kStripRows : row) * scratch_.sums_stride;
  }

  HWY_INLINE Strip strip_at(const Block& block, int64_t number) const {
    const int64_t first = first_row(block, number);
    Strip strip{{},        {},
                1,         first_row(block, number + 1) - first,
                block.run, p_.accumulate || block.term > 0};
    const float* column = nullptr;
    if (packs_left_) {
      column = left_ + number % kPackedStrips * ProductScratch::kStripStride +
               (block.row + first - first_packed(block, number));
      strip.a_step = kCopiedRows;
    } else if (p_.a.transposed) {
      column = p_.a.row(block.term) + block.row + first;
      strip.a_step = p_.a.stride;
    }
    ISOTRAIN_UNROLL
    for (int i = 0; i < kStripRows; ++i) {
      const int64_t within = std::min<int64_t>(i, strip.rows - 1);
      strip.a[i] = column != nullptr ? column + within
                                     : p_.a.row(block.row + first + within) + column_of(block.term);
      strip.c[i] = sums_of(block, first + within);
    }
    return strip;
  }

  void ask_for_strip(const Block& block, int64_t first) {
    const int64_t begin = block.row + first;
    const int64_t end = block.row + std::min(first + kStripRows, block.rows);
    if (!p_.a.transposed) {
      const int64_t together = p_.second_run != nullptr ? block.run : block.depth;
      ahead_.add(p_.a, begin, end, column_of(block.term), together);
      if (together < block.depth) ahead_.add(p_.a, begin, end, column_of(together), together);
    }
    if (p_.c.data != nullptr) {
      ahead_.add(p_.c, begin, end, block.column, block.columns);
    } else if (!one_pass_) {
      ahead_.add(Matrix{sums_, scratch_.sums_stride}, first, end - block.row, 0, block.columns);
    }
    for (const Epilogue::Touched& touched : p_.epilogue.touched) {
      if (touched.data == nullptr || !is_last_run(block)) continue;
      const int64_t bytes = touched.element_bytes;
      ahead_.add(Rows<const char>{static_cast<const char*>(touched.data), touched.stride * bytes,
                                  touched.picked},
                 begin, end, block.column * bytes, block.columns * bytes);
    }
  }

  /// A strip's share of the next `kPackedRows` rows of a transposed factor, and of those that
  /// the last strip's copy has beyond its own.
  void ask_for_left(const Block& block, const Block& next, int64_t first) {
    const int64_t row = round_up(first + 1, kPackedRows);
    const Block& of = row < block.rows ? block : next;
    const int64_t strips = ceil_div(std::min(row, block.rows) - (row - kPackedRows), kStripRows);
    const int64_t share = ceil_div(of.depth, strips);
    const int64_t begin = first % kPackedRows / kStripRows * share;
    if (of.rows > 0)
      ahead_.add(p_.a, of.term + begin, of.term + std::min(begin + share, of.depth),
                 of.row + (row < block.rows ? row : 0), kPackedRows + kCopiedRows - kStripRows);
  }

  void ask_for_right(const Block& block, int64_t first, int64_t count) {
    if (block.rows <= 0) return;
    const bool transposed = p_.b.transposed;
    const int64_t start = transposed ? block.column : block.term;
    const int64_t end = std::min(first + count, transposed ? block.columns : block.depth);
    ahead_.add(p_.b, start + first, start + end, transposed ? block.term : block.column,
               transposed ? block.depth : block.columns);
  }

  const Gemm& p_;
  Corner corner_;
  GemmSize size_;  ///< up to the end of its part
  ProductScratch scratch_;
  bool one_pass_, packs_left_, packs_right_;
  float *right_, *left_, *sums_;
  int64_t block_rows_, block_columns_;
  Lookahead ahead_;
};

}  // namespace

void multiply(const Gemm& product, std::byte* room) {
  if (is_narrow(product)) return multiply_narrow(product, room);
  if (!Corner(product).is_empty()) BlockedProduct(product, room).run();
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
