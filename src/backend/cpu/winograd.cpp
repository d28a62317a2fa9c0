#define HWY_TARGET_INCLUDE "backend/cpu/winograd.cpp"
#include "ir/scratch/winograd.h"

#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/squares-inl.h"
#include "backend/cpu/vectors/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// The first of some channels or squares, and their end.
using Span = std::pair<int64_t, int64_t>;

/// Images that lie in one tile, or in two slices' tiles.
template <class T>
struct Images {
  int64_t all_channels() const { return parts * channels; }
  /// Whether the two slices share a vector.
  bool are_halves() const { return parts == 2 && 2 * channels == kLanes; }

  /// Those of a slice's channels that are among some of all.
  Span of_part(int part, const Span& some) const {
    return {std::clamp<int64_t>(some.first - part * channels, 0, channels),
            std::clamp<int64_t>(some.second - part * channels, 0, channels)};
  }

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
        own_(own_channels()),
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
    const Images<float> y{{conv_.result(0), conv_.result(1)}, y_parts_, y_.c};
    for (int slice = 0; slice < conv_.slices(); ++slice) {
      for (auto [first, end] = y.of_part(slice % y_parts_, own_); first < end; first += kTurned) {
        const int64_t outputs = std::min(kTurned, end - first);
        transpose([&](int64_t i) { return conv_.second(slice) + (first + i) * 9 * x_.c; }, outputs,
                  9 * x_.c, turned_, kTurned);
        for (int64_t in = 0; in < x_.c; ++in) {
          const int64_t at = (first_in(slice) + in) * tiling_.y_channels + first_out(slice) + first;
          transform<FromWeights>(Grid{turned_ + in * kTurned, 3, x_.c * kTurned}, weights_.from(at),
                                 outputs);
        }
      }
    }
    convolve({{conv_.first(0), conv_.first(1)}, x_parts_, x_.c}, of_x_, y, of_y_);
  }

  /// The convolution of dy with the weight mirrored.
  void input_gradient() const {
    const Images<float> dx{{conv_.result(0), conv_.result(1)}, x_parts_, x_.c};
    for_each_output([&](int slice, int64_t out, const Grid<float>& points) {
      const auto [first, end] = dx.of_part(slice % x_parts_, own_);
      transform<FromWeights>(Grid{conv_.second(slice) + (out * 9 + 8) * x_.c + first, 3, -x_.c},
                             points.from(first), end - first);
    });
    convolve({{conv_.first(0), conv_.first(1)}, y_parts_, y_.c}, of_y_, dx, of_x_);
  }

  void weight_gradient() const {
    const Images<const float> dy{{conv_.first(0), conv_.first(1)}, y_parts_, y_.c};
    const Images<const float> x{{conv_.second(0), conv_.second(1)}, x_parts_, x_.c};
    const int64_t inputs = tiling_.x_channels;
    const int64_t outputs = tiling_.y_channels;
    if (own_.first == own_.second) return;
    for (int64_t first = 0; first < tiling_.squares.count; first += tiling_.at_once) {
      const int64_t count = std::min(tiling_.at_once, tiling_.squares.count - first);
      read_squares<FromInputs>(x, {0, inputs}, first, count, of_x_);
      read_squares<FromOutputGradients>(dy, own_, first, count, of_y_);
      multiply({own_.second - own_.first,
                inputs,
                count,
                of_y_.first + own_.first,
                1,
                outputs,
                of_x_.first,
                inputs,
                weights_.first + own_.first * inputs,
                inputs,
                first > 0,
                needed_next(rows_of(x, first + count, dy, first + count)),
                by_points(of_y_, of_x_, weights_),
                {},
                kSquaresOfRun});
    }
    for_each_output([&](int slice, int64_t out, const Grid<float>& points) {
      if (first_out(slice) + out < own_.first || first_out(slice) + out >= own_.second) return;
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

  int64_t result_channels() const {
    return conv_.op.conv.pass == Conv::Pass::InputGradient ? tiling_.x_channels
                                                           : tiling_.y_channels;
  }

  /// Parts that divide the squares each transform all of the weight, and those that divide the
  /// result's channels all of the images.
  bool divides_channels() const {
    return conv_.op.conv.pass == Conv::Pass::WeightGradient ||
           result_channels() > tiling_.squares.count;
  }

  Span own_channels() const {
    return (divides_channels() ? conv_.part() : KernelPart()).of(result_channels(), 8);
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
    const KernelPart of_squares = divides_channels() ? KernelPart() : conv_.part();
    for (auto [first, end] = of_squares.of(tiling_.squares.count);
         first < end && own_.first < own_.second; first += tiling_.at_once) {
      const int64_t count = std::min(tiling_.at_once, end - first);
      read_squares<FromInputs>(from, {0, from.all_channels()}, first, count, of_inputs);
      multiply({count,
                own_.second - own_.first,
                from.channels,
                of_inputs.first,
                from.all_channels(),
                1,
                weights_.first + own_.first,
                outputs,
                of_outputs.first + own_.first,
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
  HWY_FLATTEN void read_squares(const Images<const float>& images, const Span channels,
                                int64_t first, int64_t count, const Grid<float>& all) const {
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
        const auto [begin, end] = images.of_part(part, channels);
        const Grid<float> own = points.from(part * images.channels + begin);
        if (tiling_.in_cache) {  // then the products ask for the next squares
          transform<Transform>(pixels.from(begin), own, end - begin);
        } else {
          transform<Transform>(pixels.from(begin), own, end - begin, 4 * x_.w * images.channels);
        }
      }
    }
  }

  /// A second term lies `to_second` after the first, if that is not 0.
  HWY_FLATTEN void write_square(const Grid<float>& points, int64_t to_second,
                                const SquareCursor<4>& square, const Images<float>& to) const {
    if (to.are_halves()) {
      const auto pixels = square.in(to.tiles[0], unused_);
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
      for (int part = 0; part < to.parts; ++part) {
        const auto [begin, end] = to.of_part(part, own_);
        transform<ToOutputs>(points.from(part * to.channels + begin),
                             square.in(to.tiles[part], unused_).from(begin), end - begin);
      }
      return;
    }
    const auto pixels = square.in(to.tiles[0], unused_);
    for_each_of_channels(
        own_.second - own_.first, [&, begin = own_.first](auto lanes, int64_t offset) {
          const int64_t c = begin + offset;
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
  Span own_;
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
