#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "backend/cuda/windows.cuh"
#include "ir/ops/pool.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct MaxForward {
  static void run(ConvParams window, const Call& call) {
    const Shape images = call.tiles.inputs[0];
    const Shape pooled = call.tiles.outputs[0];
    const T* x = call.in<T>(0);
    T* y = call.out<T>(0);
    auto* positions = call.out<uint8_t>(1);
    for_each_pack<N>(call.at.stream, pooled, [=] __device__(int64_t out, int64_t column) {
      const Sliding sliding{window, images, pooled};
      Floats<N> best{};
      Pack<uint8_t, N> winners{};
      bool first = true;
      for (int tap = 0; tap < window.size * window.size; ++tap) {
        const int64_t pixel = sliding.source(out, tap);
        if (pixel < 0) continue;
        const Floats<N> value = load<N>(x + pixel * images.c + column);
        for (int i = 0; i < N; ++i) {
          if (!first && !(value[i] > best[i])) continue;
          best[i] = value[i];
          winners.values[i] = static_cast<uint8_t>(tap);
        }
        first = false;
      }
      store<N>(y + out * pooled.c + column, [&](int i) { return best[i]; });
      *reinterpret_cast<Pack<uint8_t, N>*>(positions + out * pooled.c + column) = winners;
    });
  }
};

template <class T, int N>
struct MaxGradient {
  static void run(ConvParams window, const Call& call) {
    const Shape pooled = call.tiles.inputs[0];
    const Shape images = call.tiles.outputs[0];
    const T* dy = call.in<T>(0);
    const auto* positions = call.in<uint8_t>(1);
    T* dx = call.out<T>(0);
    for_each_pack<N>(call.at.stream, images, [=] __device__(int64_t pixel, int64_t column) {
      Floats<N> sum{};
      Sliding{window, images, pooled}.for_each_cover(pixel, [&](int64_t out, int64_t tap) {
        const Floats<N> above = load<N>(dy + out * pooled.c + column);
        const auto winners =
            *reinterpret_cast<const Pack<uint8_t, N>*>(positions + out * pooled.c + column);
        for (int i = 0; i < N; ++i) sum[i] += winners.values[i] == tap ? above[i] : 0.0F;
      });
      store<N>(dx + pixel * images.c + column, [&](int i) { return sum[i]; });
    });
  }
};

template <class T, int N>
struct MeanForward {
  static void run(const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const int64_t pixels = shape.h * shape.w;
    const T* x = call.in<T>(0);
    T* y = call.out<T>(0);
    for_each_pack<N>(
        call.at.stream, call.tiles.outputs[0], [=] __device__(int64_t sample, int64_t column) {
          Floats<N> sum{};
          for (int64_t pixel = sample * pixels; pixel < (sample + 1) * pixels; ++pixel) {
            const Floats<N> value = load<N>(x + pixel * shape.c + column);
            for (int i = 0; i < N; ++i) sum[i] += value[i];
          }
          store<N>(y + sample * shape.c + column,
                   [&](int i) { return sum[i] / static_cast<float>(pixels); });
        });
  }
};

template <class T, int N>
struct MeanGradient {
  static void run(const Call& call) {
    const Shape shape = call.tiles.outputs[0];
    const int64_t pixels = shape.h * shape.w;
    const float share = 1 / static_cast<float>(pixels);
    const T* dy = call.in<T>(0);
    T* dx = call.out<T>(0);
    for_each_pack<N>(call.at.stream, shape, [=] __device__(int64_t pixel, int64_t column) {
      const Floats<N> above = load<N>(dy + pixel / pixels * shape.c + column);
      store<N>(dx + pixel * shape.c + column, [&](int i) { return above[i] * share; });
    });
  }
};

template <class PoolOp, template <class, int> class Kernel>
void over_window(const PoolOp& op, const Call& call) {
  dispatch<Kernel>(call.tiles.inputs[0], op.window, call);
}

}  // namespace

void add_pool(KernelTable& table) {
  table.add(over_window<MaxPool, MaxForward>);
  table.add(over_window<MaxPoolGradient, MaxGradient>);
  table.add(by_first_input<MeanPool, MeanForward>);
  table.add(by_first_input<MeanPoolGradient, MeanGradient>);
}

}  // namespace isotrain::cuda
