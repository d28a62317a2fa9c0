#define HWY_TARGET_INCLUDE "backend/cpu/small_product.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/chains-inl.h"
#include "backend/cpu/vectors/kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// One run.
class Multiplier {
 public:
  explicit Multiplier(const SmallProduct& product) : p_(product) {}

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
    if constexpr (kLanes > 8) {
      if (p_.columns % kLanes != 0) thin_strip<8>(vectors * kLanes);
    }
  }

 private:
  /// The sums may take three quarters of the registers.
  static constexpr int kMostSums = kRegisters * 3 / 4;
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
    Chains<N, Rows, Vectors> chains;
    const int64_t down = Stride != 0 ? Stride : p_.a_row_stride;
    const float* a = p_.a + row * down;
    const float* b = p_.b + column;
    const auto step = [&, along = p_.a_depth_stride, b_stride = p_.b_stride] {
      chains.add([&](int i) { return a + i * down; }, b);
      a += along;
      b += b_stride;
    };
    for (int64_t rounds = p_.depth / kRound; rounds > 0; --rounds) {
      for (size_t i = 0; i < next_.size(); ++i) prefetch(next_[i] += step_[i]);
      ISOTRAIN_UNROLL
      for (int k = 0; k < kRound; ++k) step();
    }
    for (int64_t k = p_.depth % kRound; k > 0; --k) step();

    const int64_t stride = p_.c_stride;
    const bool accumulate = p_.accumulate;
    float* c = p_.c + row * stride + column;
    ISOTRAIN_UNROLL
    for (int i = 0; i < Rows; ++i, c += stride) {
      ISOTRAIN_UNROLL
      for (int j = 0; j < Vectors; ++j)
        store(c + j * N, (accumulate ? load<N>(c + j * N) : zeros<N>()) + chains.sums[i][j]);
    }
  }

  const SmallProduct& p_;
  std::array<const char*, 3> next_;
  std::array<int64_t, 3> step_;
};

}  // namespace

void multiply(SmallProduct product) {
  for (int64_t left = product.depth; left > 0; left -= product.run) {
    product.depth = std::min(left, product.run);
    Multiplier(product).run();
    if (left <= product.run) break;
    product.a += product.run * product.a_depth_stride;
    product.b += product.run * product.b_stride;
    product.accumulate = true;
    product.ahead = {};
  }
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
