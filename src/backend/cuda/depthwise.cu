#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "backend/cuda/squares.cuh"
#include "backend/cuda/windows.cuh"
#include "ir/scratch/grouped_conv.h"

// A depthwise convolution in fp32, with the CPU's bits. Neighbouring threads have neighbouring
// channels. A weight's gradient has a thread for each run, and then adds the runs in their order.

namespace isotrain::cuda {

namespace {

template <int N>
void slide(const GroupedConv& op, const Call& call) {
  const auto [x, weight, y] = op.conv.shapes(call.tiles);
  const Sliding sliding(op.conv.window, x, y);
  const GroupedOrder order(op, call.tiles);
  const auto channels = static_cast<int>(x.c);
  const float* from = call.in(0);
  const float* weights = call.in(1);
  float* to = call.out(0);
  if (op.conv.pass == Conv::Pass::InputGradient) {
    return for_each_pack<N>(call.at.stream, x, [=] __device__(int pixel, int c) {
      Floats<N> sum{};
      sliding.for_each_cover(pixel, [&](int out, int tap) {
        const Floats<N> dy = load<N>(from + (out * channels + c));
        for (int i = 0; i < N; ++i) sum[i] += dy[i] * weights[(c + i) * sliding.taps() + tap];
      });
      store<N>(to + (pixel * channels + c), [&](int i) { return sum[i]; });
    });
  }
  narrow_count(x.elements());
  for_each_pack<N>(call.at.stream, y, [=] __device__(int out, int c) {
    const Sliding::Place corner = sliding.corner(out);
    Floats<N> sum{};
    Floats<N> chain{};
    for (int row = 0, tap = 0; row < sliding.size(); ++row) {
      for (int column = 0; column < sliding.size(); ++column, ++tap) {
        const int pixel = sliding.source(corner, row, column);
        const Floats<N> value = pixel < 0 ? Floats<N>{} : load<N>(from + (pixel * channels + c));
        for (int i = 0; i < N; ++i) {
          chain[i] = fused(value[i], weights[(c + i) * sliding.taps() + tap], chain[i]);
          if (order.run_of(tap, c + i) == order.run_of(tap + 1, c + i)) continue;
          sum[i] += chain[i];
          chain[i] = 0;
        }
      }
    }
    store<N>(to + (out * channels + c), [&](int i) { return sum[i] + chain[i]; });
  });
}

void slide_by_squares(const GroupedConv& op, const Call& call) {
  const Shape x = call.tiles.inputs[0];
  const SquareRange squares(x, 0, Squares(x).count);
  const int channels = narrow_count(x.elements()) / static_cast<int>(x.rows());
  const bool mirrors = op.conv.pass == Conv::Pass::InputGradient;
  const float* from = call.in(0);
  const float* weights = call.in(1);
  float* to = call.out(0);
  for_each_pack<1>(
      call.at.stream, {.n = squares.count, .c = x.c}, [=] __device__(int square, int c) {
        float points[6][6];
        transform_square<FromWeights>(
            [&](int i, int j) { return weights[9 * c + (mirrors ? 8 - 3 * i - j : 3 * i + j)]; },
            [&](int i, int j, float value) { points[i][j] = value; });
        const SquareRange::Corner corner = squares.corner(square);
        squares.read<FromInputs>(corner, from + c, channels, [&](int i, int j, float value) {
          points[i][j] = 0.0F + value * points[i][j];
        });
        squares.write(corner, to + c, channels, [&](int i, int j) { return points[i][j]; });
      });
}

void chain_pixels(const GroupedConv& op, const Call& call, const Shape& runs, float* sums) {
  const auto [x, weight, y] = op.conv.shapes(call.tiles);
  const Sliding sliding(op.conv.window, x, y);
  const Divisor taps(runs.w);
  const Divisor size(op.conv.window.size);
  const int channels = narrow_count(std::max(x.elements(), y.elements())) /
                       static_cast<int>(std::max(x.rows(), y.rows()));
  const auto pixels = static_cast<int>(y.rows());
  const float* dy = call.in(0);
  const float* images = call.in(1);
  for_each_pack<1>(call.at.stream, runs, [=] __device__(int row, int c) {
    const auto [run, tap] = taps.divide(row);
    const auto [i, j] = size.divide(tap);
    float chain = 0;
    for (int out = run * int{kRun}; out < std::min((run + 1) * int{kRun}, pixels); ++out) {
      const int pixel = sliding.source(sliding.corner(out), i, j);
      if (pixel >= 0) chain = fused(dy[out * channels + c], images[pixel * channels + c], chain);
    }
    sums[row * channels + c] = chain;
  });
}

void chain_squares(const Call& call, const Shape& runs, float* sums) {
  const Shape x = call.tiles.inputs[0];
  const SquareRange squares(x, 0, Squares(x).count);
  const int channels = narrow_count(x.elements()) / static_cast<int>(x.rows());
  const float* dy = call.in(0);
  const float* images = call.in(1);
  for_each_pack<1>(call.at.stream, {.n = runs.n, .c = x.c}, [=] __device__(int run, int c) {
    float chains[6][6] = {};
    for (int square = run * int{kSquaresOfRun};
         square < std::min((run + 1) * int{kSquaresOfRun}, squares.count); ++square) {
      float factors[6][6];
      const SquareRange::Corner corner = squares.corner(square);
      squares.read<FromOutputGradients>(corner, dy + c, channels,
                                        [&](int i, int j, float value) { factors[i][j] = value; });
      squares.read<FromInputs>(corner, images + c, channels, [&](int i, int j, float value) {
        chains[i][j] = fused(value, factors[i][j], chains[i][j]);
      });
    }
    ISOTRAIN_UNROLL
    for (int point = 0; point < kPoints; ++point)
      sums[(run * kPoints + point) * channels + c] = chains[point / 6][point % 6];
  });
}

void depthwise_weight_gradient(const GroupedConv& op, const Call& call, bool by_squares) {
  const Shape runs = depthwise_run_sums(op, call.tiles);
  auto* sums = reinterpret_cast<float*>(call.at.workspace);
  by_squares ? chain_squares(call, runs, sums) : chain_pixels(op, call, runs, sums);

  const auto count = static_cast<int>(runs.n);
  const auto taps = static_cast<int>(runs.w);
  const auto channels = static_cast<int>(runs.c);
  const int each = taps * channels;
  float* totals = sums + runs.elements();
  for_each(call.at.stream, each, [=] __device__(int64_t at) {
    float total = 0;
    for (int run = 0; run < count; ++run) total += sums[run * each + at];
    totals[at] = total;
  });
  float* gradient = call.out(0);
  for_each(call.at.stream, channels, [=] __device__(int64_t c) {
    for (int tap = 0; !by_squares && tap < taps; ++tap)
      gradient[c * taps + tap] = totals[tap * channels + c];
    if (!by_squares) return;
    transform_square<ToWeightGradients>(
        [&](int i, int j) { return totals[(6 * i + j) * channels + c]; },
        [&](int i, int j, float value) { gradient[9 * c + 3 * i + j] = value; });
  });
}

}  // namespace

Launch depthwise(const GroupedConv& op, const Signature& tiles) {
  return [op, tiles, by_squares = GroupedOrder(op, tiles).is_winograd](const Addresses& at) {
    const Call call{tiles, at};
    if (op.conv.pass == Conv::Pass::WeightGradient)
      return depthwise_weight_gradient(op, call, by_squares);
    if (by_squares) return slide_by_squares(op, call);
    tiles.inputs[0].c % 4 == 0 ? slide<4>(op, call) : slide<1>(op, call);
  };
}

}  // namespace isotrain::cuda
