#pragma once

#include "backend/cpu/vectors/vector.h"

// Products and transposes of matrices that lie in cache. sgemm would copy both factors first, which
// takes as long as multiplying matrices this small.

namespace isotrain::cpu::ISOTRAIN_VECTORS {

/// Memory that will be needed next.
struct Ahead {
  const float* first = nullptr;
  int64_t floats = 0;
};

/// c = a x b, or c += a x b. The columns are a multiple of 8.
struct SmallGemm {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row_stride, a_depth_stride;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool accumulate = false;
  std::array<Ahead, 3> ahead{};  ///< fetched into cache, a line at a time, between the arithmetic
};

class Multiplier {
 public:
  explicit Multiplier(const SmallGemm& product) : p_(product) {}

  void run() {
    const auto vectors = static_cast<int>(p_.columns) / kLanes;
    const int strips = (vectors + kMostVectors - 1) / kMostVectors;
    const int64_t corners = (strips + (p_.columns % kLanes != 0 ? 1 : 0)) * ceil_div(p_.rows, 8);
    const float share = 4 / static_cast<float>(corners * std::max<int64_t>(p_.depth / kRound, 1));
    for (size_t i = 0; i < next_.size(); ++i) {
      next_[i] = reinterpret_cast<const char*>(p_.ahead[i].floats > 0 ? p_.ahead[i].first : p_.b);
      step_[i] = std::min<int64_t>(64, static_cast<int64_t>(p_.ahead[i].floats * share + 0.9F));
    }
    for (int done = 0, left = strips; left > 0; --left) {
      const int width = left == 1 ? vectors - done : (vectors - done + left - 1) / left;
      strip_of(width, done * kLanes);
      done += width;
    }
    if (p_.columns % kLanes != 0) thin_strip<8>(vectors * kLanes);
  }

 private:
  /// The sums may take three quarters of the registers.
  static constexpr int kMostSums = kLanes == 16 ? 24 : 12;
  static constexpr int kMostVectors = kMostSums / 6;
  static constexpr int kRound = 4;  ///< steps along the depth from one prefetch to the next

  template <int Most = kMostVectors>
  void strip_of(int vectors, int64_t column) {
    if constexpr (Most == 1) {
      thin_strip<kLanes>(column);
    } else if (vectors == Most) {
      strip<kLanes, Most, 0>(column);
    } else {
      strip_of<Most - 1>(vectors, column);
    }
  }

  /// With one multiply-add for each element of `a`, its address must cost nothing.
  template <int N>
  void thin_strip(int64_t column) {
    if (p_.a_row_stride == 1) return strip<N, 1, 1>(column);
    if (p_.a_row_stride == 8) return strip<N, 1, 8>(column);
    if (p_.a_row_stride == 16) return strip<N, 1, 16>(column);
    strip<N, 1, 0>(column);
  }

  template <int N, int Vectors, int Stride, int Rows = std::min(8, kMostSums / Vectors)>
  [[gnu::noinline, gnu::flatten]] void strip(int64_t column, int64_t row = 0) {
    for (; row + Rows <= p_.rows; row += Rows) corner<N, Rows, Vectors, Stride>(row, column);
    if constexpr (Rows > 1) {
      if (row < p_.rows) strip<N, Vectors, 0, (Rows > 4 ? 4 : Rows / 2)>(column, row);
    }
  }

  /// `Rows` x `Vectors` of the result, whose sums stay in registers. `Stride` is that of the rows
  /// of `a`, if it is not 0.
  template <int N, int Rows, int Vectors, int Stride>
  void corner(int64_t row, int64_t column) {
    Vector<N> sums[Rows][Vectors] = {};
    const int64_t down = Stride != 0 ? Stride : p_.a_row_stride;
    const float* a = p_.a + row * down;
    const float* b = p_.b + column;
    const auto step = [&, along = p_.a_depth_stride, b_stride = p_.b_stride] {
      Vector<N> right[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) right[j] = load<N>(b + j * N);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) {
          sums[i][j] = Vectors == 1 ? fused_from_memory(right[j], a[i * down], sums[i][j])
                                    : fused(right[j], a[i * down], sums[i][j]);
        }
      }
      a += along;
      b += b_stride;
    };
    for (int64_t rounds = p_.depth / kRound; rounds > 0; --rounds) {
      for (size_t i = 0; i < next_.size(); ++i) prefetch(next_[i] += step_[i]);
#pragma GCC unroll 4
      for (int k = 0; k < kRound; ++k) step();
    }
    for (int64_t k = p_.depth % kRound; k > 0; --k) step();

    const int64_t stride = p_.c_stride;
    const bool accumulate = p_.accumulate;
    float* c = p_.c + row * stride + column;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i, c += stride) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j)
        store(c + j * N, accumulate ? sums[i][j] + load<N>(c + j * N) : sums[i][j]);
    }
  }

  const SmallGemm& p_;
  std::array<const char*, 3> next_;
  std::array<int64_t, 3> step_;
};

inline void multiply(const SmallGemm& product) { Multiplier(product).run(); }

/// The lanes of one half of `x` and of `y`, by turns.
template <int Half, size_t... Lane>
Vector<> interleave(Vector<> x, Vector<> y, std::index_sequence<Lane...> /*lanes*/) {
  return __builtin_shufflevector(x, y, (Half * kLanes / 2 + Lane / 2 + Lane % 2 * kLanes)...);
}

inline void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  constexpr auto kAll = std::make_index_sequence<kLanes>();
  Vector<> rows[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) rows[i] = load(from + i * from_stride);
#pragma GCC unroll 4
  for (int done = 1; done < kLanes; done *= 2) {
    Vector<> mixed[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = interleave<0>(rows[i], rows[i + kLanes / 2], kAll);
      mixed[2 * i + 1] = interleave<1>(rows[i], rows[i + kLanes / 2], kAll);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) store(to + i * to_stride, rows[i]);
}

/// Of a dense matrix of `rows` x `columns`, into one of `columns` x `rows`.
inline void transpose(const float* from, int64_t rows, int64_t columns, float* to) {
  for (int64_t i = 0; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      if (i + kLanes <= rows && j + kLanes <= columns) {
        transpose_square(from + i * columns + j, columns, to + j * rows + i, rows);
        continue;
      }
      for (int64_t row = i; row < i + kLanes && row < rows; ++row) {
        for (int64_t column = j; column < j + kLanes && column < columns; ++column)
          to[column * rows + row] = from[row * columns + column];
      }
    }
  }
}

}  // namespace isotrain::cpu::ISOTRAIN_VECTORS
