#define HWY_TARGET_INCLUDE "backend/cpu/grouped_winograd.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/groups-inl.h"
#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/squares-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

static_assert(kPixelsAtOnce == kSquaresOfRun);

/// Winograd's method for a grouped convolution, a run of squares at a time. A depthwise one needs
/// no matrix product, and takes each square from its inputs to its outputs at once.
class GroupedWinograd {
 public:
  GroupedWinograd(const GroupedConv& op, const Call& call)
      : call_(call),
        pass_(op.conv.pass),
        x_(op.conv.shapes(call.tiles).x),
        blocks_(op, call.tiles),
        own_(blocks_.share(call.at.part)),
        workspace_(op, call),
        taps_(workspace_.take<float>(blocks_.floats(9))),
        weights_(workspace_.take<float>(blocks_.count() * blocks_.floats(kPoints))),
        of_x_(take_points()),
        of_y_(take_points()),
        zeros_(workspace_.take<float>(x_.c)),
        unused_(workspace_.take<float>(x_.c)) {
    std::fill_n(zeros_, x_.c, 0.0F);
  }

  void run() { pass_ == Conv::Pass::WeightGradient ? weight_gradient() : convolve(); }

 private:
  static constexpr std::array kTaps{0, 1, 2, 3, 4, 5, 6, 7, 8};
  static constexpr std::array kMirrored{8, 7, 6, 5, 4, 3, 2, 1, 0};

  /// Of a run.
  template <int Side, class T>
  using Run = std::array<Pixels<Side, T>, kSquaresOfRun>;

  Grid<float> take_points() {
    const int64_t stride = WinogradTiling::stride(kSquaresOfRun * blocks_.group);
    return {workspace_.take<float>(kPoints * stride), 6, stride};
  }

  Grid<float> taps() const { return {taps_, 3, blocks_.floats(1)}; }
  Grid<float> points_of(float* all, int64_t block) const {
    return {all + block * blocks_.floats(kPoints), 6, blocks_.floats(1)};
  }

  /// Calls `visit(squares of x, the same squares of the other image, their number)`.
  template <class T, class Visit>
  void for_each_run(const float* x, T* other, T* outside, Visit visit) const {
    SquareCursor<6> with_border(x_, x_.c, 0);
    SquareCursor<4> without(x_, x_.c, 0);
    Run<6, const float> of_x;
    Run<4, T> of_other;
    for (int64_t left = Squares(x_).count; left > 0; left -= kSquaresOfRun) {
      const int64_t count = std::min(left, kSquaresOfRun);
      for (int64_t i = 0; i < count; ++i, with_border.advance(), without.advance()) {
        of_x[i] = with_border.in<const float>(x, zeros_);
        of_other[i] = without.in(other, outside);
      }
      visit(of_x, of_other, count);
    }
  }

  /// Asks for the same channels of the square below. Vectors that share a line share its rows.
  template <int Side, class T>
  HWY_INLINE void look_ahead(const Pixels<Side, T>& square, int64_t vector) const {
    constexpr int kRows = kLanes / 4;
    const int64_t ahead = (4 * x_.w * x_.c + blocks_.channel(0, vector)) * 4;
    const int64_t first_row = vector * kRows % 4;
    for (int64_t row = first_row; row < first_row + kRows; ++row) {
      ISOTRAIN_UNROLL
      for (int column = 0; column < 4; ++column)
        prefetch(std::bit_cast<const void*>(
            square.at[(Side - 4 + row) * Side + (Side - 4) / 2 + column] + ahead));
    }
  }

  template <class Transform, class Square>
  void read_group(const Square& squares, int64_t count, int64_t first,
                  const Grid<float>& to) const {
    for (int64_t i = 0; i < count; ++i) {
      transform<Transform>(squares[i].from(first), to.from(i * blocks_.group), blocks_.group,
                           blocks_.group);
    }
  }

  void convolve() const {
    const bool mirrors = pass_ == Conv::Pass::InputGradient;
    for (int64_t block = own_.first; block < own_.second; ++block) {
      blocks_.pack(block, mirrors ? kMirrored : kTaps, mirrors, call_.in(1), taps_);
      transform<FromWeights>(taps(), points_of(weights_, block), blocks_.floats(1));
    }
    for_each_run(call_.in(0), call_.out(0), unused_,
                 [&](const auto& x, const auto& y, int64_t count) {
                   if (blocks_.group > 1) return convolve_groups(x, y, count);
                   for (int64_t i = 0; i < count; ++i) convolve_channels(x[i], y[i]);
                 });
  }

  HWY_FLATTEN void convolve_channels(const Pixels<6, const float>& x,
                                     const Pixels<4, float>& y) const {
    for (int64_t vector = 2 * own_.first; vector < end_of_vectors(); ++vector) {
      const int64_t c = blocks_.channel(0, vector);
      const float* weights = points_of(weights_, vector / 2).first + vector % 2 * kLanes;
      look_ahead(x, vector);
      look_ahead(y, vector);
      Vector<> products[6][6];
      transform_square<FromInputs>([&](int i, int j) { return load(x(i, j) + c); },
                                   [&](int i, int j, Vector<> value) {
                                     products[i][j] =
                                         zeros() + value * load(weights + (6 * i + j) * 2 * kLanes);
                                   });
      transform_square<ToOutputs>([&](int i, int j) { return products[i][j]; },
                                  [&](int i, int j, Vector<> value) { store(y(i, j) + c, value); });
    }
  }

  int64_t end_of_vectors() const { return std::min(2 * own_.second, ceil_div(x_.c, kLanes)); }

  void convolve_groups(const Run<6, const float>& x, const Run<4, float>& y, int64_t count) const {
    const int64_t group = blocks_.group;
    const int64_t width = blocks_.width;
    for (int64_t block = own_.first; block < own_.second; block += group / width) {
      const int64_t first = block * width;
      read_group<FromInputs>(x, count, first, of_x_);
      multiply({count,
                width,
                group,
                of_x_.first,
                group,
                1,
                points_of(weights_, block).first,
                width,
                of_y_.first,
                group,
                false,
                {},
                {kPoints, of_x_.stride, blocks_.floats(1), of_y_.stride},
                {static_cast<int>(group / width), 0, blocks_.floats(kPoints), width}});
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t c = first + group; c < first + 2 * group; c += 16) {
          ISOTRAIN_UNROLL
          for (int pixel = 0; pixel < 16; ++pixel) prefetch(y[i](0, pixel) + c);
        }
        transform<ToOutputs>(of_y_.from(i * group), y[i].from(first), group);
      }
    }
  }

  void weight_gradient() {
    const int64_t begin = own_.first * blocks_.floats(kPoints);
    const int64_t end = own_.second * blocks_.floats(kPoints);
    float* chains = blocks_.group == 1
                        ? workspace_.take<float>(blocks_.count() * blocks_.floats(kPoints))
                        : weights_;
    std::fill(weights_ + begin, weights_ + end, 0.0F);
    std::fill(chains + begin, chains + end, 0.0F);
    for_each_run<const float>(call_.in(1), call_.in(0), zeros_,
                              [&](const auto& x, const auto& dy, int64_t count) {
                                if (blocks_.group > 1) return correlate_groups(x, dy, count);
                                for (int64_t i = 0; i < count; ++i)
                                  correlate_channels(x[i], dy[i], chains);
                                for (int64_t i = begin; i < end; ++i)
                                  weights_[i] += std::exchange(chains[i], 0.0F);
                              });
    for (int64_t block = own_.first; block < own_.second; ++block) {
      transform<ToWeightGradients>(points_of(weights_, block), taps(), blocks_.floats(1));
      // A last vector that only repeats the one before it has been left out.
      const bool lacks_second = blocks_.group == 1 && 2 * block + 1 == end_of_vectors();
      for (int tap = 0; lacks_second && tap < 9; ++tap)
        store(taps()(0, tap) + kLanes, load(taps()(0, tap)));
      blocks_.unpack(block, kTaps, taps_, call_.out(0));
    }
  }

  HWY_FLATTEN void correlate_channels(const Pixels<6, const float>& x,
                                      const Pixels<4, const float>& dy, float* all_chains) const {
    for (int64_t vector = 2 * own_.first; vector < end_of_vectors(); ++vector) {
      const int64_t c = blocks_.channel(0, vector);
      float* chains = points_of(all_chains, vector / 2).first + vector % 2 * kLanes;
      look_ahead(x, vector);
      look_ahead(dy, vector);
      Vector<> factors[6][6];
      transform_square<FromOutputGradients>(
          [&](int i, int j) { return load(dy(i, j) + c); },
          [&](int i, int j, Vector<> value) { factors[i][j] = value; });
      transform_square<FromInputs>([&](int i, int j) { return load(x(i, j) + c); },
                                   [&](int i, int j, Vector<> value) {
                                     float* chain = chains + (6 * i + j) * 2 * kLanes;
                                     store(chain, fused(value, factors[i][j], load(chain)));
                                   });
    }
  }

  void correlate_groups(const Run<6, const float>& x, const Run<4, const float>& dy,
                        int64_t count) const {
    const int64_t group = blocks_.group;
    const int64_t width = blocks_.width;
    for (int64_t block = own_.first; block < own_.second; block += group / width) {
      read_group<FromInputs>(x, count, block * width, of_x_);
      read_group<FromOutputGradients>(dy, count, block * width, of_y_);
      multiply({group,
                width,
                count,
                of_x_.first,
                1,
                group,
                of_y_.first,
                group,
                points_of(weights_, block).first,
                width,
                true,
                {},
                {kPoints, of_x_.stride, of_y_.stride, blocks_.floats(1)},
                {static_cast<int>(group / width), 0, width, blocks_.floats(kPoints)}});
    }
  }

  const Call& call_;
  Conv::Pass pass_;
  Shape x_;
  GroupBlocks blocks_;
  std::pair<int64_t, int64_t> own_;  ///< blocks
  Workspace workspace_;
  float *taps_, *weights_;
  Grid<float> of_x_, of_y_;
  float *zeros_, *unused_;
};

}  // namespace

void grouped_winograd(const GroupedConv& op, const Call& call) { GroupedWinograd(op, call).run(); }

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
