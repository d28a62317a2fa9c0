#define HWY_TARGET_INCLUDE "backend/cpu/winograd.cpp"
#include "ir/scratch/winograd.h"

#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/squares-inl.h"
#include "backend/cpu/vectors/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// Images that lie in one tile, or in two slices' tiles.
template <class T>
struct Images {
  int64_t all_channels() const { return parts * channels; }
  /// Whether the two slices share a vector.
  bool are_halves() const { return parts == 2 && 2 * channels == kLanes; }

  std::array<T*, 2> tiles;
  int parts;
  int64_t channels;  ///< of each
};

/// A 3x3 convolution as 36 matrix products, one for each point of a transformed square. It takes a
/// few squares at a time, so that their transforms stay in cache. Two slices lie side by side in
/// the transforms.
class Winograd {
 public:
  Winograd(const ConvCall& conv, Workspace& workspace)
      : conv_(conv),
        x_(conv.shapes.x),
        y_(conv.shapes.y),
        tiling_(x_, y_, conv.op.cut),
        x_parts_(static_cast<int>(tiling_.x_channels / x_.c)),
        y_parts_(static_cast<int>(tiling_.y_channels / y_.c)),
        weights_(take(workspace, tiling_.x_channels * tiling_.y_channels)),
        of_x_(take(workspace, tiling_.at_once * tiling_.x_width)),
        of_y_(take(workspace, tiling_.at_once * tiling_.y_width)),
        zeros_(workspace.take<float>(x_.c + y_.c)),
        unused_(workspace.take<float>(x_.c + y_.c)),
        turned_(workspace.take<float>(9 * x_.c * WinogradTiling::kOutputsTransposed)) {
    std::fill_n(zeros_, x_.c + y_.c, 0.0F);
  }

  void forward() const {
    // The products want the outputs along their vectors, so the weight is transposed, some at a
    // time.
    constexpr int64_t kTurned = WinogradTiling::kOutputsTransposed;
    for (int slice = 0; slice < conv_.slices(); ++slice) {
      for (int64_t first = 0; first < y_.c; first += kTurned) {
        const int64_t outputs = std::min(kTurned, y_.c - first);
        transpose([&](int64_t i) { return conv_.second(slice) + (first + i) * 9 * x_.c; }, outputs,
                  9 * x_.c, turned_, kTurned);
        for (int64_t in = 0; in < x_.c; ++in) {
          const int64_t at = (first_in(slice) + in) * tiling_.y_channels + first_out(slice) + first;
          transform<FromWeights>(Grid{turned_ + in * kTurned, 3, x_.c * kTurned}, weights_.from(at),
                                 outputs);
        }
      }
    }
    convolve({{conv_.first(0), conv_.first(1)}, x_parts_, x_.c}, of_x_,
             {{conv_.result(0), conv_.result(1)}, y_parts_, y_.c}, of_y_);
  }

  /// The convolution of dy with the weight mirrored.
  void input_gradient() const {
    for_each_output([&](int slice, int64_t out, const Grid<float>& points) {
      transform<FromWeights>(Grid{conv_.second(slice) + (out * 9 + 8) * x_.c, 3, -x_.c}, points,
                             x_.c);
    });
    convolve({{conv_.first(0), conv_.first(1)}, y_parts_, y_.c}, of_y_,
             {{conv_.result(0), conv_.result(1)}, x_parts_, x_.c}, of_x_);
  }

  void weight_gradient() const {
    const Images<const float> dy{{conv_.first(0), conv_.first(1)}, y_parts_, y_.c};
    const Images<const float> x{{conv_.second(0), conv_.second(1)}, x_parts_, x_.c};
    const int64_t inputs = tiling_.x_channels;
    const int64_t outputs = tiling_.y_channels;
    const auto [first_output, last_output] = conv_.part().of(outputs);
    for (int64_t first = 0; first < tiling_.squares.count; first += tiling_.at_once) {
      const int64_t count = std::min(tiling_.at_once, tiling_.squares.count - first);
      read_squares<FromInputs>(x, first, count, of_x_);
      read_squares<FromOutputGradients>(dy, first, count, of_y_);
      multiply({last_output - first_output,
                inputs,
                count,
                of_y_.first + first_output,
                1,
                outputs,
                of_x_.first,
                inputs,
                weights_.first + first_output * inputs,
                inputs,
                first > 0,
                needed_next(rows_of(x, first + count, dy, first + count)),
                by_points(of_y_, of_x_, weights_),
                {},
                kSquaresOfRun});
    }
    for_each_output([&](int slice, int64_t out, const Grid<float>& points) {
      const auto [begin, end] = conv_.part().of(outputs);
      if (first_out(slice) + out < begin || first_out(slice) + out >= end) return;
      float* row = conv_.deposits() ? turned_ : conv_.result(slice) + out * 9 * x_.c;
      transform<ToWeightGradients>(points, Grid{row, 3, x_.c}, x_.c);
      if (conv_.deposits()) deposit(conv_.deposit(slice), out * 9 * x_.c, row, 9 * x_.c);
    });
  }

 private:
  static Grid<float> take(Workspace& workspace, int64_t floats_a_point) {
    const int64_t stride = WinogradTiling::stride(floats_a_point);
    return {workspace.take<float>(kPoints * stride), 6, stride};
  }

  int64_t first_in(int slice) const { return slice % x_parts_ * x_.c; }
  int64_t first_out(int slice) const { return slice % y_parts_ * y_.c; }

  /// Calls `visit(slice, output channel, its row of the transformed weight)`.
  void for_each_output(auto visit) const {
    for (int slice = 0; slice < conv_.slices(); ++slice) {
      for (int64_t out = 0; out < y_.c; ++out) {
        visit(slice, out,
              weights_.from((first_out(slice) + out) * tiling_.x_channels + first_in(slice)));
      }
    }
  }

  /// About the parts of two images that hold the squares taken from each one's `first` on.
  template <class T>
  std::array<Ahead, 3> rows_of(const Images<const float>& one, int64_t first,
                               const Images<T>& other, int64_t other_first) const {
    std::array<Ahead, 3> all{};
    auto next = all.begin();
    const auto add = [&](const auto& images, int64_t square) {
      const int64_t begin = std::min(square * x_.rows() / tiling_.squares.count, x_.rows());
      const int64_t pixels = std::min(tiling_.at_once * 16 + x_.w, x_.rows() - begin);
      for (int part = 0; part < images.parts; ++part)
        *next++ = {images.tiles[part] + begin * images.channels, pixels * images.channels};
    };
    add(one, first);
    add(other, other_first);
    return all;
  }

  static Series by_points(const Grid<float>& a, const Grid<float>& b, const Grid<float>& c) {
    return {kPoints, a.stride, b.stride, c.stride};
  }

  /// Each next point's matrices if they are out of cache, and otherwise the images.
  std::array<Ahead, 3> needed_next(const std::array<Ahead, 3>& images) const {
    if (tiling_.in_cache) return images;
    const auto next = [](const Grid<float>& of) { return Ahead{of(0, 1), kPoints * of.stride}; };
    return {next(weights_), next(of_x_), next(of_y_)};
  }

  /// Each slice of `from` gives a term of `to`, which is transformed by itself before it is added.
  void convolve(const Images<const float>& from, const Grid<float>& of_inputs,
                const Images<float>& to, const Grid<float>& of_outputs) const {
    const int64_t outputs = to.all_channels();
    const int terms = from.parts;
    for (auto [first, end] = conv_.part().of(tiling_.squares.count); first < end;
         first += tiling_.at_once) {
      const int64_t count = std::min(tiling_.at_once, end - first);
      read_squares<FromInputs>(from, first, count, of_inputs);
      multiply({count,
                outputs,
                from.channels,
                of_inputs.first,
                from.all_channels(),
                1,
                weights_.first,
                outputs,
                of_outputs.first,
                outputs,
                false,
                needed_next(rows_of(from, first + count, to, first)),
                by_points(of_inputs, weights_, of_outputs),
                {terms, from.channels, from.channels * outputs, count * outputs}});
      SquareCursor<4> square(x_, to.channels, first);
      for (int64_t i = 0; i < count; ++i, square.advance())
        write_square(of_outputs.from(i * outputs), terms == 2 ? count * outputs : 0, square, to);
    }
  }

  template <class Transform>
  HWY_FLATTEN void read_squares(const Images<const float>& images, int64_t first, int64_t count,
                                const Grid<float>& all) const {
    SquareCursor<Transform::kIn> square(x_, images.channels, first);
    for (int64_t i = 0; i < count; ++i, square.advance()) {
      const Grid<float> points = all.from(i * images.all_channels());
      if (images.are_halves()) {
        const auto low = square.template in<const float>(images.tiles[0], zeros_);
        const auto high = square.template in<const float>(images.tiles[1], zeros_);
        transform_square<Transform>(
            [&](int row, int column) {
              return hn::Combine(Lanes<kLanes>(), load<kLanes / 2>(high(row, column)),
                                 load<kLanes / 2>(low(row, column)));
            },
            [&](int row, int column, Vector<> value) { store(points(row, column), value); });
        continue;
      }
      for (int part = 0; part < images.parts; ++part) {
        const auto pixels = square.template in<const float>(images.tiles[part], zeros_);
        const Grid<float> own = points.from(part * images.channels);
        if (tiling_.in_cache) {  // then the products ask for the next squares
          transform<Transform>(pixels, own, images.channels);
        } else {
          transform<Transform>(pixels, own, images.channels, 4 * x_.w * images.channels);
        }
      }
    }
  }

  /// A second term lies `to_second` after the first, if that is not 0.
  HWY_FLATTEN void write_square(const Grid<float>& points, int64_t to_second,
                                const SquareCursor<4>& square, const Images<float>& to) const {
    const auto pixels = square.in(to.tiles[0], unused_);
    if (to.are_halves()) {
      const auto high = square.in(to.tiles[1], unused_);
      return transform_square<ToOutputs>(
          [&](int row, int column) { return load(points(row, column)); },
          [&](int row, int column, Vector<> value) {
            store(pixels(row, column), hn::LowerHalf(Lanes<kLanes / 2>(), value));
            store(high(row, column), hn::UpperHalf(Lanes<kLanes / 2>(), value));
          });
    }
    const bool has_residual = conv_.op.epilogue == FusedConv::Epilogue::Residual;
    if (to_second == 0 && !has_residual) {
      transform<ToOutputs>(points, pixels, to.channels);
      if (to.parts == 2)
        transform<ToOutputs>(points.from(to.channels), square.in(to.tiles[1], unused_),
                             to.channels);
      return;
    }
    for_each_of_channels(to.channels, [&](auto lanes, int64_t c) {
      const auto term = [&](int64_t first, auto take) {
        transform_square<ToOutputs>(
            [&, own = points.from(first)](int i, int j) { return hn::LoadU(lanes, own(i, j)); },
            take);
      };
      hn::Vec<decltype(lanes)> sums[16];
      term(c, [&](int i, int j, auto value) { sums[4 * i + j] = value; });
      if (to_second != 0)
        term(to_second + c,
             [&](int i, int j, auto value) { sums[4 * i + j] = sums[4 * i + j] + value; });
      const auto finish = [&](auto of) {
        ISOTRAIN_UNROLL
        for (int i = 0; i < 16; ++i) store(pixels(0, i) + c, of(i));
      };
      if (!has_residual) return finish([&](int i) { return sums[i]; });
      const auto residual = square.in<const float>(conv_.epilogue_input(0), zeros_);
      finish([&](int i) { return sums[i] + hn::LoadU(lanes, residual(0, i) + c); });
    });
  }

  const ConvCall& conv_;
  Shape x_, y_;
  WinogradTiling tiling_;
  int x_parts_, y_parts_;
  Grid<float> weights_, of_x_, of_y_;
  float *zeros_, *unused_, *turned_;
};

}  // namespace

void winograd(const ConvCall& conv, Workspace& workspace) {
  const Winograd convolution(conv, workspace);
  if (conv.op.conv.pass == Conv::Pass::Forward) {
    convolution.forward();
  } else if (conv.op.conv.pass == Conv::Pass::InputGradient) {
    convolution.input_gradient();
  } else {
    convolution.weight_gradient();
  }
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
