#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "base/numerics/scalars.h"

// A depthwise convolution in 16 bits. A thread has four channels of a strip of neighbouring pixels,
// so each element that it loads serves several taps. Eight threads lie side by side in the
// channels.

namespace isotrain::cuda {

namespace {

constexpr int kQuad = 4;
constexpr int kQuadsAcross = 8;
constexpr int kChannelsAcross = kQuad * kQuadsAcross;

/// How a strip of results depends on a segment of a row. With `kSpreads` it is the input gradient
/// of a stride of 2, whose strips begin where the first tap of a window lies.
template <int kSize, int kStride, bool kSpreads = false>
struct StripWindow {
  static constexpr int kTaps = kSize;
  static constexpr int kStrip = kSpreads ? 8 : 7;
  static constexpr int kSegment =
      kSpreads ? kSize / 2 + kStrip / 2 : (kStrip - 1) * kStride + kSize;
  static constexpr int kRowStep = kSpreads ? 2 : 1;

  static constexpr int first_column(int strip, int padding) {
    return strip * kStrip - (kSpreads ? padding % 2 : 0);
  }
  static constexpr int first_source(int column, int padding) {
    return kSpreads ? (column + padding) / 2 - kSize / 2 : column * kStride - padding;
  }
  static constexpr int first_tap(int row, int padding) { return (row + padding) % kRowStep; }
  static constexpr int source_row(int row, int tap, int padding) {
    return kSpreads ? (row + padding - tap) / 2 : row * kStride + tap - padding;
  }

  /// Calls `visit(tap, pixel of the strip, floats of the segment's pixel)` for each term.
  template <class Segment, class Visit>
  __device__ static void for_each_term(const Segment& segment, Visit visit) {
    ISOTRAIN_UNROLL
    for (int source = 0; source < kSegment; ++source) {
      const Floats<kQuad> value = segment[source].floats();
      ISOTRAIN_UNROLL
      for (int pixel = 0; pixel < kStrip; ++pixel) {
        const int tap = kSpreads ? pixel - 2 * (source - kSize / 2) : source - pixel * kStride;
        if (tap >= 0 && tap < kSize) visit(tap, pixel, value);
      }
    }
  }
};

template <class T>
struct Images {
  Images(std::byte* memory, const Shape& shape)
      : values(reinterpret_cast<T*>(memory)),
        height(static_cast<int>(shape.h)),
        width(static_cast<int>(shape.w)),
        channels(narrow_count(shape.elements()) / static_cast<int>(shape.rows())) {}

  __device__ T* line(int sample, int row, int channel) const {
    return values + ((sample * height + row) * width * channels + channel);
  }

  /// Starts the loads of neighbouring pixels. Those outside the image are zero.
  template <int kCount>
  __device__ auto fetch(int sample, int row, int first, int channel) const {
    std::array<Held<T, kQuad>, kCount> held;
    const T* const start = line(sample, row, channel);
    ISOTRAIN_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (static_cast<unsigned>(first + i) < static_cast<unsigned>(width))
        held[i] = Held<T, kQuad>::from(start + (first + i) * channels);
    }
    return held;
  }

  T* values;
  int height, width, channels;
};

/// The strips of some images. Those that follow each other lie below each other, and so share rows.
struct StripGrid {
  struct Place {
    int sample, row, strip;
  };

  StripGrid(const Shape& images, int64_t in_row)
      : down(images.h), across(in_row), count(static_cast<int>(images.n * images.h * in_row)) {}

  __device__ Place place(int number) const {
    const auto [column, row] = down.divide(number);
    const auto [sample, strip] = across.divide(column);
    return {sample, row, strip};
  }

  Divisor down, across;
  int count;
};

template <class T>
struct SlideOperands {
  Images<T> from, to;
  const T* weights;
  StripGrid strips;
  Divisor channel_groups;
  int padding;
  bool mirrors;
};

template <class T, class Window>
__global__ void __launch_bounds__(kThreads, 2) slide_strips_kernel(const SlideOperands<T> on) {
  constexpr int kAllTaps = Window::kTaps * Window::kTaps;
  __shared__ Pack<float, kQuad> filters[kAllTaps][kQuadsAcross];
  const auto thread = static_cast<int>(threadIdx.x);
  const auto [band, group] = on.channel_groups.divide(static_cast<int>(blockIdx.x));
  const int first_channel = group * kChannelsAcross;
  for (int i = thread;
       i < std::min(int{kChannelsAcross}, on.to.channels - first_channel) * kAllTaps;
       i += kThreads) {
    const int tap = on.mirrors ? kAllTaps - 1 - i % kAllTaps : i % kAllTaps;
    filters[tap][i / kAllTaps / kQuad].values[i / kAllTaps % kQuad] =
        load<1>(on.weights + (first_channel * kAllTaps + i))[0];
  }
  __syncthreads();

  const int quad = thread % kQuadsAcross;
  const int channel = first_channel + quad * kQuad;
  const int number = band * (kThreads / kQuadsAcross) + thread / kQuadsAcross;
  if (number >= on.strips.count || channel >= on.to.channels) return;
  const StripGrid::Place at = on.strips.place(number);
  const int first = Window::first_column(at.strip, on.padding);
  std::array<Floats<kQuad>, Window::kStrip> sums{};
  for (int down = Window::first_tap(at.row, on.padding); down < Window::kTaps;
       down += Window::kRowStep) {
    const int row = Window::source_row(at.row, down, on.padding);
    if (row < 0 || row >= on.from.height) continue;
    const auto segment = on.from.template fetch<Window::kSegment>(
        at.sample, row, Window::first_source(first, on.padding), channel);
    Window::for_each_term(segment, [&](int tap, int pixel, const Floats<kQuad>& value) {
      const Floats<kQuad> weight = widened(filters[down * Window::kTaps + tap][quad]);
      for (int i = 0; i < kQuad; ++i) sums[pixel][i] = fused(value[i], weight[i], sums[pixel][i]);
    });
  }
  T* const line = on.to.line(at.sample, at.row, channel);
  ISOTRAIN_UNROLL
  for (int pixel = 0; pixel < Window::kStrip; ++pixel) {
    if (first + pixel >= 0 && first + pixel < on.to.width)
      store<kQuad>(line + (first + pixel) * on.to.channels, [&](int i) { return sums[pixel][i]; });
  }
}

template <class T, class Window>
void slide_strips(const Call& call, int64_t padding, bool mirrors) {
  const Shape& result = call.tiles.outputs[0];
  const auto before = static_cast<int>(padding);
  const SlideOperands<T> on{
      {call.at.inputs[0], call.tiles.inputs[0]},
      {call.at.outputs[0], result},
      call.in<T>(1),
      {result, ceil_div(result.w - Window::first_column(0, before), Window::kStrip)},
      Divisor(ceil_div(result.c, kChannelsAcross)),
      before,
      mirrors};
  const int64_t bands = ceil_div(on.strips.count, kThreads / kQuadsAcross);
  launch(slide_strips_kernel<T, Window>, static_cast<unsigned>(bands * on.channel_groups.value()),
         kThreads, call.at.stream, on);
}

/// A warp sums one row of the window over a run of strips, and a second launch adds the runs.
template <class T, class Window>
void sum_strips(const Call& call, int64_t padding) {
  constexpr int kSize = Window::kTaps;
  constexpr int kLanes = kWarpSize / kQuadsAcross;
  constexpr int kWarps = 2048;
  const Images<T> dy(call.at.inputs[0], call.tiles.inputs[0]);
  const Images<T> x(call.at.inputs[1], call.tiles.inputs[1]);
  const StripGrid strips(call.tiles.inputs[0], ceil_div(dy.width, Window::kStrip));
  const Divisor groups(ceil_div(dy.channels, kChannelsAcross));
  // So few that their sums fit the libraries' workspace.
  const auto in_run = static_cast<int>(std::max<int64_t>(
      4 * kLanes,
      round_up(ceil_div(int64_t{strips.count} * groups.value() * kSize, kWarps), kLanes)));
  const auto runs = static_cast<int>(ceil_div(strips.count, in_run));
  const auto before = static_cast<int>(padding);
  auto* const partial = reinterpret_cast<float*>(call.at.workspace);
  for_each_row(
      call.at.stream, int64_t{runs} * groups.value() * kSize,
      [=] __device__(int64_t number, Warp warp) {
        const int down = static_cast<int>(number) % kSize;
        const auto [run, group] = groups.divide(static_cast<int>(number) / kSize);
        const int channel = group * kChannelsAcross + warp.lane % kQuadsAcross * kQuad;
        const int end = channel < dy.channels ? std::min(strips.count, (run + 1) * in_run) : 0;
        std::array<Floats<kQuad>, kSize> sums{};
        for (int strip = run * in_run + warp.lane / kQuadsAcross; strip < end; strip += kLanes) {
          const StripGrid::Place at = strips.place(strip);
          const int row = Window::source_row(at.row, down, before);
          if (row < 0 || row >= x.height) continue;
          const int first = Window::first_column(at.strip, before);
          const auto above = dy.template fetch<Window::kStrip>(at.sample, at.row, first, channel);
          const auto segment = x.template fetch<Window::kSegment>(
              at.sample, row, Window::first_source(first, before), channel);
          Window::for_each_term(segment, [&](int tap, int pixel, const Floats<kQuad>& value) {
            const Floats<kQuad> factor = above[pixel].floats();
            for (int i = 0; i < kQuad; ++i) sums[tap][i] = fused(value[i], factor[i], sums[tap][i]);
          });
        }
        ISOTRAIN_UNROLL
        for (int tap = 0; tap < kSize; ++tap) {
          Warp::sum_across(sums[tap], kQuadsAcross);
          if (warp.lane >= kQuadsAcross || end == 0) continue;
          ISOTRAIN_UNROLL
          for (int i = 0; i < kQuad; ++i)
            partial[(((channel + i) * kSize + down) * kSize + tap) * runs + run] = sums[tap][i];
        }
      });
  T* const gradient = call.out<T>(0);
  for_each_row(
      call.at.stream, call.tiles.outputs[0].elements(), [=] __device__(int64_t at, Warp warp) {
        const float total = warp.total(runs, [&](int64_t run) { return partial[at * runs + run]; });
        if (warp.leads()) put(gradient + at, T(total));
      });
}

template <class T, int kSize>
void run_pass(const Conv& op, const Call& call) {
  using Dense = StripWindow<kSize, 1>;
  using Strided = StripWindow<kSize, 2>;
  const int64_t padding = op.window.padding;
  const bool is_dense = op.window.stride == 1;
  if (op.pass == Conv::Pass::WeightGradient)
    return (is_dense ? sum_strips<T, Dense> : sum_strips<T, Strided>)(call, padding);
  if (op.pass == Conv::Pass::Forward)
    return (is_dense ? slide_strips<T, Dense> : slide_strips<T, Strided>)(call, padding, false);
  is_dense ? slide_strips<T, Dense>(call, kSize - 1 - padding, true)
           : slide_strips<T, StripWindow<kSize, 2, true>>(call, padding, false);
}

template <class T>
auto pass_of_size(int64_t size) {
  return size == 3 ? run_pass<T, 3> : size == 5 ? run_pass<T, 5> : run_pass<T, 7>;
}

}  // namespace

Launch depthwise_by_strips(const GroupedConv& op, const Signature& tiles) {
  const int64_t size = op.conv.window.size;
  const auto run =
      tiles.inputs[0].type == DType::BF16 ? pass_of_size<Bf16>(size) : pass_of_size<Fp16>(size);
  return [run, conv = op.conv, tiles](const Addresses& at) { run(conv, {tiles, at}); };
}

}  // namespace isotrain::cuda
