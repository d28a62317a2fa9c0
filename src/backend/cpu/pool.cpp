#define HWY_TARGET_INCLUDE "backend/cpu/pool.cpp"
#include "ir/ops/pool.h"

#include <hwy/foreach_target.h>

#include <array>
#include <utility>

#include "backend/common/averaging.h"
#include "backend/cpu/vectors/kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// Calls `visit(offset in x, position in the window)` for each pixel of the window of one row of y.
template <class Visit>
void for_each_tap(const ConvParams& window, const Shape& x, const Shape& y, int64_t out,
                  Visit visit) {
  const int64_t sample = out / (y.h * y.w);
  const int64_t top = out / y.w % y.h * window.stride - window.padding;
  const int64_t left = out % y.w * window.stride - window.padding;
  for (int64_t i = std::max<int64_t>(top, 0); i < std::min(top + window.size, x.h); ++i) {
    for (int64_t j = std::max<int64_t>(left, 0); j < std::min(left + window.size, x.w); ++j) {
      visit(((sample * x.h + i) * x.w + j) * x.c,
            static_cast<uint8_t>((i - top) * window.size + j - left));
    }
  }
}

/// Positions are kept as wide as the values until a window is done, so that both fill the same
/// vectors.
HWY_FLATTEN void max_pool(const MaxPool& op, const Call& call) {
  constexpr int64_t kChunk = 64;
  const Shape& shape = call.tiles.outputs[0];
  for (auto [out, end] = call.at.part.of(shape.rows()); out < end; ++out) {
    for (int64_t first = 0; first < shape.c; first += kChunk) {
      const int64_t length = std::min(kChunk, shape.c - first);
      std::array<float, kChunk> best;
      std::array<int, kChunk> position;
      bool started = false;
      for_each_tap(op.window, call.tiles.inputs[0], shape, out, [&](int64_t from, int tap) {
        const float* x = call.in(0) + from + first;
        if (!std::exchange(started, true)) {
          std::copy_n(x, length, best.begin());
          position.fill(tap);
          return;
        }
#pragma omp simd
        for (int64_t c = 0; c < length; ++c) {
          // Taps come in rising order, so the larger position is the later winner.
          position[c] = std::max(position[c], -static_cast<int>(x[c] > best[c]) & tap);
          best[c] = std::max(best[c], x[c]);
        }
      });
      std::copy_n(best.begin(), length, call.out(0) + out * shape.c + first);
      std::copy_n(position.begin(), length, call.out<uint8_t>(1) + out * shape.c + first);
    }
  }
}

HWY_FLATTEN void max_pool_gradient(const MaxPoolGradient& op, const Call& call) {
  const Shape& shape = call.tiles.outputs[0];
  const int64_t channels = shape.c;
  const int64_t windows = call.tiles.inputs[0].rows() / shape.n;
  const auto [first, last] = call.at.part.of(shape.n);
  int64_t cleared = last * shape.sample_elements();  // from here on
  // The last window first, so that a pixel takes its taps in their order.
  for (int64_t out = last * windows - 1; out >= first * windows; --out) {
    if (const int64_t start = out / windows * shape.sample_elements(); start < cleared)
      std::fill(call.out(0) + start, call.out(0) + std::exchange(cleared, start), 0.0F);
    const float* dy = call.in(0) + out * channels;
    const uint8_t* position = call.in<uint8_t>(1) + out * channels;
    for_each_tap(op.window, shape, call.tiles.inputs[0], out, [&](int64_t to, uint8_t tap) {
      float* dx = call.out(0) + to;
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const float above = dy[c];
        dx[c] += position[c] == tap ? above : 0.0F;
      }
    });
  }
}

void mean_pool(const MeanPool& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const int64_t pixels = shape.h * shape.w;
  const float* x = call.in(0);
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    float* y = call.out(0) + sample * shape.c;
    std::fill_n(y, shape.c, 0.0F);
    for (int64_t pixel = 0; pixel < pixels; ++pixel, x += shape.c) {
      for (int64_t c = 0; c < shape.c; ++c) y[c] += x[c];
    }
    for (int64_t c = 0; c < shape.c; ++c) y[c] /= static_cast<float>(pixels);
  }
}

void mean_pool_gradient(const MeanPoolGradient& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.outputs[0];
  const int64_t pixels = shape.h * shape.w;
  const float share = 1 / static_cast<float>(pixels);
  float* dx = call.out(0);
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    const float* dy = call.in(0) + sample * shape.c;
    for (int64_t pixel = 0; pixel < pixels; ++pixel, dx += shape.c) {
      for (int64_t c = 0; c < shape.c; ++c) dx[c] = dy[c] * share;
    }
  }
}

void average(const AveragePool& op, const Call& call) {
  const Shape& shape = call.tiles.outputs[0];
  const Averaging averaging(op, call.tiles.inputs[0], shape);
  for (int pixel = 0; pixel < shape.rows(); ++pixel) {
    float* sum = call.out(0) + pixel * shape.c;
    std::fill_n(sum, shape.c, 0.0F);
    averaging.for_each_term(pixel, [&](int source, float share) {
      const float* term = call.in(0) + source * shape.c;
      for (int64_t c = 0; c < shape.c; ++c) sum[c] += term[c] * share;
    });
  }
}

}  // namespace

void add_pool(KernelTable& table) {
  table.add(average);
  table.add(max_pool);
  table.add(max_pool_gradient);
  table.add(mean_pool);
  table.add(mean_pool_gradient);
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
