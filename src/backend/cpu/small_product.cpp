#define HWY_TARGET_INCLUDE "backend/cpu/small_product.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/chains-inl.h"
#include "backend/cpu/vectors/kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

class Multiplier {
 public:
  explicit Multiplier(const SmallGemm& product)
      : p_(product),
        vectors_(static_cast<int>(p_.columns) / kLanes),
        strips_((vectors_ + kMostVectors - 1) / kMostVectors),
        strip_vectors_((vectors_ + strips_ - 1) / std::max(strips_, 1)) {
    const int64_t corners = (strips_ + (p_.columns % kLanes != 0 ? 1 : 0)) *
                            ceil_div(p_.rows, strip_vectors_ == kMostVectors ? 6 : 8);
    const int64_t rounds =
        corners * std::max<int64_t>(p_.depth / kRound, 1) * p_.outer.count * p_.inner.count;
    for (size_t i = 0; i < next_.size(); ++i) {
      next_[i] = reinterpret_cast<const char*>(p_.ahead[i].floats > 0 ? p_.ahead[i].first : p_.b);
      step_[i] = std::min<int64_t>(64, ceil_div(p_.ahead[i].floats * 4, rounds));
    }
  }

  void run() {
    for (int i = 0; i < p_.outer.count; ++i) {
      for (int j = 0; j < p_.inner.count; ++j) {
        c_ = p_.c + i * p_.outer.c_step + j * p_.inner.c_step;
        for (int64_t term = 0; term < p_.depth; term += p_.run) {
          a_ = p_.a + i * p_.outer.a_step + j * p_.inner.a_step + term * p_.a_depth_stride;
          b_ = p_.b + i * p_.outer.b_step + j * p_.inner.b_step + term * p_.b_stride;
          depth_ = std::min(p_.run, p_.depth - term);
          accumulate_ = p_.accumulate || term > 0;
          add_run();
        }
      }
    }
  }

 private:
  void add_run() {
    for (int done = 0; done < vectors_; done += strip_vectors_)
      strip_of(std::min(strip_vectors_, vectors_ - done), done * kLanes);
    if constexpr (kLanes > 8) {
      if (p_.columns % kLanes != 0) thin_strip<8>(vectors_ * kLanes);
    }
  }

  /// The sums may take three quarters of the registers.
  static constexpr int kMostSums = kRegisters * 3 / 4;
  static constexpr int kMostVectors = kMostSums / 6;
  static constexpr size_t kStreams = 3;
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
    if (p_.a_row_stride == 32) return strip<N, 1, 32>(column);
    strip<N, 1, 0>(column);
  }

  template <int N, int Vectors, int Stride, int Rows = std::min(8, kMostSums / Vectors)>
  [[gnu::noinline, gnu::flatten]] void strip(int64_t column, int64_t row = 0) {
    // Two corners of four rows are faster than one of six and one of two.
    for (; row + Rows <= p_.rows && (Rows != 6 || row + 8 != p_.rows); row += Rows)
      corner<N, Rows, Vectors, Stride>(row, column);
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
    const float* a = a_ + row * down;
    const float* b = b_ + column;
    const auto step = [&, along = p_.a_depth_stride, b_stride = p_.b_stride] {
      chains.add([&](int i) { return a + i * down; }, b);
      a += along;
      b += b_stride;
    };
    std::array next = next_;
    for (int64_t rounds = depth_ / kRound; rounds > 0; --rounds) {
      ISOTRAIN_UNROLL
      for (size_t i = 0; i < kStreams; ++i) prefetch(next[i] += step_[i]);
      ISOTRAIN_UNROLL
      for (int k = 0; k < kRound; ++k) step();
    }
    next_ = next;
    for (int64_t k = depth_ % kRound; k > 0; --k) step();

    const int64_t stride = p_.c_stride;
    const bool accumulate = accumulate_;
    float* c = c_ + row * stride + column;
    ISOTRAIN_UNROLL
    for (int i = 0; i < Rows; ++i, c += stride) {
      ISOTRAIN_UNROLL
      for (int j = 0; j < Vectors; ++j)
        store(c + j * N, (accumulate ? load<N>(c + j * N) : zeros<N>()) + chains.sums[i][j]);
    }
  }

  const SmallGemm& p_;
  int vectors_, strips_, strip_vectors_;
  // Of the current run.
  const float *a_ = nullptr, *b_ = nullptr;
  float* c_ = nullptr;
  int64_t depth_ = 0;
  bool accumulate_ = false;
  std::array<const char*, 3> next_;
  std::array<int64_t, 3> step_;
};

}  // namespace

void multiply(const SmallGemm& product) { Multiplier(product).run(); }

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
