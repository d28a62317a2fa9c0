#if defined(ISOTRAIN_SQUARES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_SQUARES_INL_H
#undef ISOTRAIN_SQUARES_INL_H
#else
#define ISOTRAIN_SQUARES_INL_H
#endif

#include "backend/cpu/vectors/vector-inl.h"
#include "ir/scratch/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

// The squares of Winograd's method, in vectors of channels.

#include "backend/common/winograd_transforms.inc"

/// The addresses of a square's points, which are `stride` apart and `row_points` to a row.
template <class T>
struct Grid {
  Grid(T* at, int64_t points, int64_t apart)
      : first(at), row_stride(points * apart), stride(apart) {}

  HWY_INLINE T* operator()(int row, int column) const {
    T* start = first + row * row_stride;
    asm("" : "+r"(start));  // or the compiler keeps the offsets of all points, and spills them
    return start + column * stride;
  }

  Grid from(int64_t offset) const {
    Grid moved = *this;
    moved.first += offset;
    return moved;
  }

  T* first;
  int64_t row_stride, stride;
};

/// Calls `visit(lanes, first)` for the vectors of a multiple of 8 channels.
template <class Visit>
HWY_INLINE void for_each_of_channels(int64_t channels, Visit visit) {
  int64_t first = 0;
  for (; first + kLanes <= channels; first += kLanes) visit(Lanes<kLanes>(), first);
  if constexpr (kLanes > 8) {
    if (first < channels) visit(Lanes<kLanes / 2>(), first);
  }
}

/// The addresses of the pixels of a square of 4 a side, or of 6 with its border.
template <int Side, class T>
struct Pixels {
  /// The same pixels, from a channel on.
  struct From {
    HWY_INLINE T* operator()(int row, int column) const { return (*all)(row, column) + channel; }
    From from(int64_t offset) const { return {all, channel + offset}; }

    const Pixels* all;
    int64_t channel;
  };

  /// Each address is read where it is used. The compiler would copy them all before a loop.
  HWY_INLINE T* operator()(int row, int column) const {
    return std::bit_cast<T*>(
        intptr_t{static_cast<const volatile intptr_t&>(at[row * Side + column])});
  }
  From from(int64_t channel) const { return {this, channel}; }

  /// In integers, since those that lie outside the image are no addresses until they are replaced.
  std::array<intptr_t, size_t{Side} * Side> at;
};

/// Between two of `Grid` and `Pixels`.
template <class Transform>
HWY_FLATTEN void transform(const auto& from, const auto& to, int64_t channels) {
  for_each_of_channels(channels, [from = from.from(0), to = to.from(0)](auto lanes, int64_t c) {
    transform_square<Transform>(
        [&, own = from.from(c)](int i, int j) { return hn::LoadU(lanes, own(i, j)); },
        [own = to.from(c)](int i, int j, auto value) { store(own(i, j), value); });
  });
}

/// The same for pixels that are not in cache. With each that no earlier square has, it asks for
/// what lies so many floats `ahead`.
template <class Transform>
HWY_FLATTEN void transform(const auto& pixels, const Grid<float>& to, int64_t channels,
                           int64_t ahead) {
  for_each_of_channels(channels, [ahead, from = pixels.from(0), to](auto lanes, int64_t c) {
    transform_square<Transform>(
        [&, own = from.from(c)](int i, int j) {
          const float* at = own(i, j);
          if (std::min(i, j) >= Transform::kIn - 4) prefetch(at + ahead);
          return hn::LoadU(lanes, at);
        },
        [own = to.from(c)](int i, int j, auto value) { store(own(i, j), value); });
  });
}

/// Walks over the squares of some images.
template <int Side>
class SquareCursor {
 public:
  SquareCursor(const Shape& images, int64_t channels, int64_t square)
      : height_(images.h), width_(images.w), pixel_bytes_(channels * 4) {
    const Squares squares(images);
    sample_ = square / (squares.down * squares.across);
    top_ = square / squares.across % squares.down * 4;
    left_ = square % squares.across * 4;
    for (int i = 0; i < Side * Side; ++i)
      offsets_[i] = (i / Side * width_ + i % Side) * pixel_bytes_;
  }

  /// What lies outside the image has the address `outside`.
  template <class T>
  HWY_INLINE Pixels<Side, T> in(T* image, T* outside) const {
    constexpr int kBorder = (Side - 4) / 2;
    const int64_t corner = (sample_ * height_ + top_ - kBorder) * width_ + left_ - kBorder;
    const intptr_t base = reinterpret_cast<intptr_t>(image) + corner * pixel_bytes_;
    Pixels<Side, T> pixels;
    for (int i = 0; i < Side * Side; ++i) pixels.at[i] = base + offsets_[i];
    const auto leave_out = [&](int64_t start, int64_t length, int apart, int along) {
      const auto line = [&](int64_t number) {
        for (int i = 0; i < Side; ++i)
          pixels.at[number * apart + i * along] = reinterpret_cast<intptr_t>(outside);
      };
      if (start < kBorder) line(0);
      for (int64_t number = length - start + kBorder; number < Side; ++number) line(number);
    };
    leave_out(top_, height_, Side, 1);
    leave_out(left_, width_, 1, Side);
    return pixels;
  }

  void advance() {
    left_ += 4;
    if (left_ < width_) return;
    left_ = 0;
    top_ += 4;
    if (top_ < height_) return;
    top_ = 0;
    ++sample_;
  }

 private:
  int64_t height_, width_, pixel_bytes_;
  int64_t sample_, top_, left_;
  std::array<intptr_t, size_t{Side} * Side> offsets_;
};

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
