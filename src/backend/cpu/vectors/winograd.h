#pragma once

#include "backend/cpu/vectors/matrices.h"
#include "backend/cpu/vectors/winograd_transforms.h"

namespace isotrain::cpu::ISOTRAIN_VECTORS {

/// A 3x3 convolution as 36 matrix products, one for each point of a transformed square. It takes a
/// few squares at a time, so that their transforms stay in cache.
class Winograd {
 public:
  Winograd(const Conv& op, const Call& call)
      : x_(op.shapes(call.tiles).x),
        y_(op.shapes(call.tiles).y),
        tiling_(x_, y_),
        workspace_(op, call),
        weights_(take(x_.c * y_.c)),
        of_x_(take(tiling_.at_once * x_.c)),
        of_y_(take(tiling_.at_once * y_.c)),
        zeros_(workspace_.take<float>(x_.c + y_.c)),
        unused_(workspace_.take<float>(x_.c + y_.c)) {
    std::fill_n(zeros_, x_.c + y_.c, 0.0F);
  }

  void forward(const float* x, const float* weight, float* y) {
    // The products want the outputs along their vectors. That copy is turned a vector at a time.
    float* turned = workspace_.take<float>(9 * x_.c * WinogradTiling::kOutputsTurned);
    for (int64_t first = 0; first < y_.c; first += WinogradTiling::kOutputsTurned) {
      const int64_t outputs = std::min(int64_t{WinogradTiling::kOutputsTurned}, y_.c - first);
      transpose(weight + first * 9 * x_.c, outputs, 9 * x_.c, turned);
      for (int64_t in = 0; in < x_.c; ++in) {
        transform<FromWeights>(Grid{turned + in * outputs, 3, x_.c * outputs},
                               weights_.from(in * y_.c + first), outputs);
      }
    }
    convolve(x, x_.c, of_x_, y, y_.c, of_y_);
  }

  /// The convolution of dy with the weight mirrored.
  void input_gradient(const float* dy, const float* weight, float* dx) {
    for (int64_t out = 0; out < y_.c; ++out) {
      transform<FromWeights>(Grid{weight + (out * 9 + 8) * x_.c, 3, -x_.c},
                             weights_.from(out * x_.c), x_.c);
    }
    convolve(dy, y_.c, of_y_, dx, x_.c, of_x_);
  }

  void weight_gradient(const float* dy, const float* x, float* dweight) {
    for (int64_t first = 0; first < tiling_.squares; first += tiling_.at_once) {
      const int64_t count = std::min(tiling_.at_once, tiling_.squares - first);
      read_squares<FromInputs>(x, x_.c, first, count, of_x_);
      read_squares<FromOutputGradients>(dy, y_.c, first, count, of_y_);
      const std::array images{rows_of(x, x_.c, first + count), rows_of(dy, y_.c, first + count)};
      for (int point = 0; point < 36; ++point) {
        multiply({y_.c, x_.c, count, of_y_(0, point), 1, y_.c, of_x_(0, point), x_.c,
                  weights_(0, point), x_.c, first > 0, needed_after(point, images)});
      }
    }
    for (int64_t out = 0; out < y_.c; ++out) {
      transform<ToWeightGradients>(weights_.from(out * x_.c),
                                   Grid{dweight + out * 9 * x_.c, 3, x_.c}, x_.c);
    }
  }

 private:
  /// The addresses of a square's points, which are `stride` apart and `row_points` to a row.
  template <class T>
  struct Grid {
    Grid(T* at, int64_t points, int64_t apart) : first(at), row_points(points), stride(apart) {}
    T* operator()(int row, int column) const {
      return first + (row * row_points + column) * stride;
    }
    Grid from(int64_t offset) const { return {first + offset, row_points, stride}; }

    T* first;
    int64_t row_points, stride;
  };

  Grid<float> take(int64_t floats_a_point) {
    const int64_t stride = WinogradTiling::stride(floats_a_point);
    return {workspace_.take<float>(36 * stride), 6, stride};
  }

  /// About the part of an image that holds the squares taken from `first` on.
  Ahead rows_of(const float* image, int64_t channels, int64_t first) const {
    const int64_t begin = std::min(first * x_.rows() / tiling_.squares, x_.rows());
    const int64_t pixels = std::min(tiling_.at_once * 16 + x_.w, x_.rows() - begin);
    return {image + begin * channels, pixels * channels};
  }

  /// The next point's matrices if they are out of cache, and otherwise a share of the images.
  std::array<Ahead, 3> needed_after(int point, const std::array<Ahead, 2>& images) const {
    const auto share = [&](const Ahead& all) {
      return Ahead{all.first + all.floats / 36 * point, all.floats / 36};
    };
    if (tiling_.in_cache || point == 35) return {share(images[0]), share(images[1])};
    const auto next = [&](const Grid<float>& of) { return Ahead{of(0, point + 1), of.stride}; };
    return {next(weights_), next(of_x_), next(of_y_)};
  }

  void convolve(const float* from, int64_t inputs, const Grid<float>& of_inputs, float* to,
                int64_t outputs, const Grid<float>& of_outputs) const {
    for (int64_t first = 0; first < tiling_.squares; first += tiling_.at_once) {
      const int64_t count = std::min(tiling_.at_once, tiling_.squares - first);
      read_squares<FromInputs>(from, inputs, first, count, of_inputs);
      const std::array images{rows_of(from, inputs, first + count), rows_of(to, outputs, first)};
      for (int point = 0; point < 36; ++point) {
        multiply({count, outputs, inputs, of_inputs(0, point), inputs, 1, weights_(0, point),
                  outputs, of_outputs(0, point), outputs, false, needed_after(point, images)});
      }
      for_each_square<4>(to, outputs, first, count, unused_, [&](int64_t i, auto pixels) {
        transform<ToOutputs>(of_outputs.from(i * outputs), pixels, outputs);
      });
    }
  }

  template <class Transform>
  void read_squares(const float* image, int64_t channels, int64_t first, int64_t count,
                    const Grid<float>& points) const {
    for_each_square<Transform::kIn, const float>(
        image, channels, first, count, zeros_, [&](int64_t i, auto pixels) {
          transform<Transform>(pixels, points.from(i * channels), channels);
        });
  }

  /// Calls `visit(number from first, its pixels' addresses)` for squares of 4 pixels a side, or of
  /// 6 with their borders. What lies outside the image has the address `outside`.
  template <int Side, class T>
  void for_each_square(T* image, int64_t channels, int64_t first, int64_t count, T* outside,
                       auto visit) const {
    constexpr int kBorder = (Side - 4) / 2;
    std::array<intptr_t, size_t{Side} * Side> offsets;
    for (int at = 0; at < Side * Side; ++at)
      offsets[at] = (at / Side * x_.w + at % Side) * channels * 4;
    int64_t sample = first / (tiling_.down * tiling_.across);
    int64_t top = first / tiling_.across % tiling_.down * 4;
    int64_t left = first % tiling_.across * 4;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t corner = (sample * x_.h + top - kBorder) * x_.w + left - kBorder;
      // In integers, since those that lie outside are no addresses until they are replaced.
      const auto base = reinterpret_cast<intptr_t>(image) + corner * channels * 4;
      std::array<intptr_t, size_t{Side} * Side> pixels;
      for (int at = 0; at < Side * Side; ++at) pixels[at] = base + offsets[at];
      const auto leave_out = [&](int64_t start, int64_t length, int apart, int along) {
        const auto line = [&](int64_t number) {
          for (int at = 0; at < Side; ++at)
            pixels[number * apart + at * along] = reinterpret_cast<intptr_t>(outside);
        };
        if (start < kBorder) line(0);
        for (int64_t number = length - start + kBorder; number < Side; ++number) line(number);
      };
      leave_out(top, x_.h, Side, 1);
      leave_out(left, x_.w, 1, Side);
      visit(i, [&](int row, int column) { return std::bit_cast<T*>(pixels[row * Side + column]); });
      left += 4;
      if (left < x_.w) continue;
      left = 0;
      top += 4;
      if (top < x_.h) continue;
      top = 0;
      ++sample;
    }
  }

  Shape x_, y_;
  WinogradTiling tiling_;
  Workspace workspace_;
  Grid<float> weights_, of_x_, of_y_;
  float* zeros_;
  float* unused_;
};

inline void winograd(const Conv& op, const Call& call) {
  Winograd convolution(op, call);
  if (op.pass == Conv::Pass::Forward) {
    convolution.forward(call.in(0), call.in(1), call.out(0));
  } else if (op.pass == Conv::Pass::InputGradient) {
    convolution.input_gradient(call.in(0), call.in(1), call.out(0));
  } else {
    convolution.weight_gradient(call.in(0), call.in(1), call.out(0));
  }
}

}  // namespace isotrain::cpu::ISOTRAIN_VECTORS
