#define HWY_TARGET_INCLUDE "backend/cpu/product.cpp"
#include <hwy/foreach_target.h>

#include <cstring>
#include <utility>

#include "backend/cpu/vectors/chains-inl.h"
#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// The result is computed in strips of rows, a panel of columns at a time.
constexpr int kStripRows = 6;
constexpr int kPanelVectors = kRegisters / 8;
constexpr int64_t kPanelColumns = kPanelVectors * kLanes;

/// A run of the right factor stays in the second-level cache, which is larger beside AVX-512.
constexpr int64_t kBlockColumns = kLanes == 16 ? ProductScratch::kMostColumns : 256;

/// A strip with fewer multiply-adds in a row is done in the time that asking for the next takes.
constexpr int64_t kLeastWorkToLookAhead = 4096;

/// The cache lines that the next strip needs. They are asked for at an even pace, between the
/// arithmetic of this one: a burst would take all of the core's room for misses.
class Lookahead {
 public:
  /// A kernel asks for a line after so many terms.
  static constexpr int kTermsOfLine = 4;

  /// It moves on by at most one line a call.
  struct Cursor {
    HWY_INLINE void ask() {
      prefetch(std::bit_cast<const void*>(lines[place >> 16U]));
      place += pace;
    }

    const uintptr_t* lines;
    uint64_t place, pace;
  };

  Lookahead() { lines_[0] = reinterpret_cast<uintptr_t>(this); }

  /// `count` elements from `column` on, of some rows.
  template <class T>
  HWY_INLINE void add(const Rows<T> matrix, int64_t first, int64_t end, int64_t column,
                      int64_t count) {
    const bool is_aligned = (matrix.stride | column) * sizeof(T) % kLineBytes == 0;
    const int64_t each = ceil_div(count * int64_t{sizeof(T)}, kLineBytes) + (is_aligned ? 0 : 1);
    int64_t used = end_;
    for (int64_t row = first; row < end && used + each <= kMostLines; ++row, used += each) {
      const auto start = reinterpret_cast<uintptr_t>(matrix.row(row) + column);
      // More are written than are kept, so that these are whole vectors.
      for (int64_t line = 0; line < each; line += kAtOnce) {
        for (int i = 0; i < kAtOnce; ++i)
          lines_[used + line + i] = start + line * kLineBytes + uintptr_t{kLineBytes} * i;
        asm("");
      }
    }
    end_ = used;
  }

  /// Spreads what has been added over the `terms` that all kernels of a strip take together.
  Cursor take(int64_t terms) {
    const int64_t calls = terms / kTermsOfLine + 1;
    return {lines_.data(), 0,
            static_cast<uint64_t>((std::min(std::exchange(end_, 0), calls) << 16U) / calls)};
  }

 private:
  static constexpr int kLineBytes = 64;
  static constexpr int kMostLines = 2048;
  static constexpr int kAtOnce = 4;

  std::array<uintptr_t, kMostLines + kAtOnce> lines_;
  int64_t end_ = 0;
};

struct Strip {
  std::array<const float*, kStripRows> a;
  std::array<float*, kStripRows> c;
  int64_t a_step;  ///< from one term to the next
  int64_t rows, depth;
  bool accumulate;
};

/// Some columns of the right factor.
struct Panel {
  const float* b;
  int64_t step;  ///< from one term to the next
  int64_t column, columns;
};

/// The terms of one run. `b_step` is a number or a constant.
template <int Rows, int Vectors, class Step>
HWY_INLINE void add_terms(Chains<kLanes, Rows, Vectors>& chains, const Strip& strip, const float* b,
                          Step b_step, Lookahead::Cursor& cursor) {
  constexpr int kRound = 8;
  const std::array a = strip.a;
  const int64_t a_step = strip.a_step;
  int64_t at = 0;
  int64_t left = strip.depth;
  // With a lambda for the step, GCC would keep the chains in memory.
  for (; left >= kRound; left -= kRound) {
    ISOTRAIN_UNROLL
    for (int offset = 0; offset < kRound; ++offset, b += b_step) {
      if (offset % Lookahead::kTermsOfLine == 0) cursor.ask();
      chains.add([&](int i) { return a[i] + at; }, b);
      at += a_step;
      asm("" : "+r"(at));  // or it keeps each step's offsets, and spills them
      if constexpr (std::integral<Step>) asm("" : "+r"(b));
    }
  }
  for (; left > 0; --left, at += a_step, b += b_step)
    chains.add([&](int i) { return a[i] + at; }, b);
}

/// One run of a whole strip, for the first `count` panels, which are whole and packed. They lie
/// `distance` apart. A call for each would leave the multipliers idle in between.
template <bool kAccumulates>
HWY_NOINLINE HWY_FLATTEN void multiply_whole_panels(const Strip& shared, const float* b,
                                                    int64_t distance, int64_t count,
                                                    Lookahead::Cursor& ahead) {
  const Strip strip = shared;
  Lookahead::Cursor cursor = ahead;
  for (int64_t column = 0; column < count * kPanelColumns; column += kPanelColumns, b += distance) {
    Chains<kLanes, kStripRows, kPanelVectors> chains;
    add_terms(chains, strip, b, std::integral_constant<int64_t, kPanelColumns>(), cursor);
    ISOTRAIN_UNROLL
    for (int i = 0; i < kStripRows; ++i) {
      ISOTRAIN_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) {
        float* c = shared.c[i] + column + j * kLanes;
        store(c, (kAccumulates ? load(c) : zeros()) + chains.sums[i][j]);
      }
    }
  }
  ahead.place = cursor.place;
}

/// One run of any strip, for any one panel.
template <int Rows, int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_panel(const Strip& strip, const Panel& panel,
                                             Lookahead::Cursor& ahead) {
  Chains<kLanes, Rows, Vectors> chains;
  Lookahead::Cursor cursor = ahead;
  add_terms(chains, strip, panel.b, panel.step, cursor);
  ahead.place = cursor.place;

  const auto finish = [&](auto value, int64_t last_count) {
    ISOTRAIN_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if (i == Rows - 1 && i == strip.rows) break;
      float* c = strip.c[i] + panel.column;
      ISOTRAIN_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        const int64_t count = j < Vectors - 1 ? kLanes : last_count;
        store(c + j * kLanes, value(c + j * kLanes, count) + chains.sums[i][j], count);
      }
    }
  };
  const auto stored = [](const float* c, int64_t count) { return load(c, count); };
  const auto nothing = [](const float* /*c*/, int64_t /*count*/) { return zeros(); };
  const int64_t last = panel.columns - (Vectors - 1) * kLanes;
  if (last == kLanes) return strip.accumulate ? finish(stored, kLanes) : finish(nothing, kLanes);
  finish([&](const float* c, int64_t count) { return strip.accumulate ? load(c, count) : zeros(); },
         last);
}

template <int Vectors = kPanelVectors>
void multiply_any_panel(const Strip& strip, const Panel& panel, Lookahead::Cursor& ahead) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * kLanes)
      return multiply_any_panel<Vectors - 1>(strip, panel, ahead);
  }
  if (strip.rows > 4) return multiply_panel<6, Vectors>(strip, panel, ahead);
  if (strip.rows > 2) return multiply_panel<4, Vectors>(strip, panel, ahead);
  multiply_panel<2, Vectors>(strip, panel, ahead);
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

  /// A factor is not worth packing for about so many rows or columns of the other.
  static constexpr int64_t kFew = 64;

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

  int64_t end_of_run(int64_t term) const {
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

  /// A packed strip has the eight rows from this one on, among which are its own.
  int64_t first_packed(const Block& block, int64_t strip) const {
    return std::max<int64_t>(std::min(block.row + first_row(block, strip), size_.rows - 8), 0);
  }

  /// Copies `kPackedStrips` of a transposed factor, term by term.
  HWY_FLATTEN void pack_left(const Block& block, int64_t first_strip) const {
    const int64_t strips = std::min(kPackedStrips, block.strips() - first_strip);
    std::array<int64_t, kPackedStrips> starts{};
    for (int64_t i = 0; i < strips; ++i) starts[i] = first_packed(block, first_strip + i);
    const Matrix a = p_.a;
    const auto copy = [&](int64_t count, int64_t rows) {
      float* to = left_;
      for (int64_t k = block.term, end = k + block.depth; k < end; ++k, to += 8) {
        const float* from = a.row(k);
        for (int64_t i = 0; i < count; ++i) {
          float* strip = to + i * ProductScratch::kStripStride;
          if (rows == 8 && kLanes >= 8) {
            store(strip, load<std::min(kLanes, 8)>(from + starts[i]));
          } else {
            std::memcpy(strip, from + starts[i], rows * sizeof(float));
          }
        }
      }
    };
    if (strips == kPackedStrips) return copy(kPackedStrips, 8);
    size_.rows >= 8 ? copy(strips, 8) : copy(strips, size_.rows);
  }

  HWY_INLINE void look_ahead(const Block& block, const Block& next, int64_t number,
                             int64_t right_share) {
    const bool is_last = number + 1 == block.strips();
    ask_for_strip(is_last ? next : block, is_last ? 0 : first_row(block, number + 1));
    if (p_.a.transposed) ask_for_left(block, next, number * kStripRows);
    ask_for_right(next, number * right_share, right_share);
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
    const int64_t right_share =
        ceil_div(p_.b.transposed ? next.columns : next.depth, block.strips());
    for (int64_t number = 0; number < block.strips(); ++number) {
      if (packs_left_ && number % kPackedStrips == 0) pack_left(block, number);
      if (block.depth * block.columns >= kLeastWorkToLookAhead)
        look_ahead(block, next, number, right_share);

      Strip strip = strip_at(block, number);
      Lookahead::Cursor cursor = ahead_.take(block.depth * panels);
      add_run(block, panel, strip, 0, cursor);
      if (block.run < block.depth) {
        for (const float*& row : strip.a) row += block.run * strip.a_step;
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
      strip.a_step = 8;
    } else if (p_.a.transposed) {
      column = p_.a.row(block.term) + block.row + first;
      strip.a_step = p_.a.stride;
    }
    ISOTRAIN_UNROLL
    for (int i = 0; i < kStripRows; ++i) {
      const int64_t within = std::min<int64_t>(i, strip.rows - 1);
      strip.a[i] =
          column != nullptr ? column + within : p_.a.row(block.row + first + within) + block.term;
      strip.c[i] = sums_of(block, first + within);
    }
    return strip;
  }

  void ask_for_strip(const Block& block, int64_t first) {
    const int64_t begin = block.row + first;
    const int64_t end = block.row + std::min(first + kStripRows, block.rows);
    if (!p_.a.transposed) ahead_.add(p_.a, begin, end, block.term, block.depth);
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

  /// A strip's share of the next `kPackedRows` rows of a transposed factor.
  void ask_for_left(const Block& block, const Block& next, int64_t first) {
    const int64_t row = round_up(first + 1, kPackedRows);
    const Block& of = row < block.rows ? block : next;
    const int64_t strips = ceil_div(std::min(row, block.rows) - (row - kPackedRows), kStripRows);
    const int64_t share = ceil_div(of.depth, strips);
    const int64_t begin = first % kPackedRows / kStripRows * share;
    if (of.rows > 0)
      ahead_.add(p_.a, of.term + begin, of.term + std::min(begin + share, of.depth),
                 of.row + (row < block.rows ? row : 0), kPackedRows);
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
