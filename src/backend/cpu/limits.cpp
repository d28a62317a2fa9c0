#include "backend/cpu/limits.h"

#include <atomic>
#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels.h"
#include "base/clock.h"
#include "ir/scratch/grouped_conv.h"
#include "ir/scratch/winograd.h"

namespace isotrain::cpu {

namespace {

double memory_bandwidth() {
  constexpr int64_t kBytes = 128 << 20;
  // Several streams keep more lines in flight than one.
  constexpr int64_t kStreams = 4;
  constexpr int64_t kLength = kBytes / 8 / kStreams - 8 * 33;
  const Allocation memory = open()->allocate_device(kBytes);
  auto* words = reinterpret_cast<uint64_t*>(memory.get());
  double best = 0;
  for (int trial = 0; trial < 8; ++trial) {
    const Stopwatch watch;
#pragma omp simd
    for (int64_t i = 0; i < kLength; ++i) {
      for (int64_t stream = 0; stream < kStreams; ++stream) ++words[stream * kLength + i];
    }
    best = std::max(best, 2.0 * 8 * kStreams * kLength / watch.seconds());
  }
  return best;
}

/// The share of a window's taps that lie on the image, along one side of it.
double share_inside(const ConvParams& window, int64_t length) {
  int64_t inside = 0;
  for (int64_t place = 0; place < window.positions(length); ++place) {
    const int64_t first = place * window.stride - window.padding;
    inside += std::min(first + window.size, length) - std::max<int64_t>(first, 0);
  }
  return static_cast<double>(inside) / static_cast<double>(window.size * window.positions(length));
}

}  // namespace

Limits Limits::measure() { return {peak_flops(), memory_bandwidth()}; }

double handover_seconds() {
  constexpr double kSeconds = 0.02;
  constexpr int kLooksAtOnce = 4096;
  // The threads count by turns. The clock ends it even if they share a core.
  alignas(64) std::atomic<int64_t> count = 0;
  const auto take_turns = [&count, watch = Stopwatch()](int64_t own) {
    while (watch.seconds() < kSeconds) {
      for (int look = 0; look < kLooksAtOnce; ++look) {
        if (count.load(std::memory_order_relaxed) != own) continue;
        count.store(own + 1, std::memory_order_relaxed);
        own += 2;
      }
    }
  };
  std::thread other(take_turns, 1);
  take_turns(0);
  other.join();
  return kSeconds / static_cast<double>(std::max<int64_t>(count, 1));
}

double multiplied_flops(const Kernel& kernel) {
  const double flops = kernel.op->flops(kernel.tiles);
  Signature tiles = conv_tiles(kernel);
  const Conv* conv = conv_of(kernel.op.get());
  if (const auto* grouped = dynamic_cast<const GroupedConv*>(kernel.op.get())) {
    conv = &grouped->conv;
    tiles = grouped->of_bundle(tiles);
  }
  if (conv == nullptr) return flops;
  const auto [x, weight, y] = conv->shapes(tiles);
  const ConvMethod method = conv_method(*conv, tiles);
  if (method == ConvMethod::Taps)
    return flops * share_inside(conv->window, x.h) * share_inside(conv->window, x.w);
  if (method != ConvMethod::Winograd) return flops;
  return flops * static_cast<double>(kPoints * Squares(y).count) /
         static_cast<double>(9 * y.rows());
}

}  // namespace isotrain::cpu
