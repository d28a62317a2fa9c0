#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"

// A stem runs on widened copies of its images and its weight, which lie after the library's
// workspace. Left to itself, cuDNN would copy the far larger outputs too.

namespace isotrain::cuda {

namespace {

/// How images or a weight are widened. A pack of 8 channels is one row of a folded square.
struct Widening {
  Shape narrow, wide;
  int fold, padding;
};

template <class T>
struct Widen {
  static void run(void* stream, const Widening& how, const std::byte* from, std::byte* to) {
    const Divisor wide_height(how.wide.h);
    const Divisor wide_width(how.wide.w);
    const auto height = static_cast<int>(how.narrow.h);
    const auto width = static_cast<int>(how.narrow.w);
    const auto channels = static_cast<int>(how.narrow.c);
    const int fold = how.fold;
    const int padding = how.padding;
    for_each_pack<8>(stream, how.wide, [=] __device__(int pixel, int first) {
      const auto [line, across] = wide_width.divide(pixel);
      const auto [sample, down] = wide_height.divide(line);
      const int row = down * fold + first / 8 - padding;
      const T* values =
          reinterpret_cast<const T*>(from) + (sample * height + row) * width * channels;
      store<8>(reinterpret_cast<T*>(to) + (pixel * 8 * fold + first), [&](int i) {
        const int column = across * fold + (fold == 2 ? i / 4 : 0) - padding;
        const int channel = fold == 2 ? i % 4 : i;
        const bool is_inside =
            row >= 0 && row < height && column >= 0 && column < width && channel < channels;
        return is_inside ? load<1>(values + (column * channels + channel))[0] : 0.0F;
      });
    });
  }
};

/// The reverse, for a weight's gradient.
template <class T>
struct Narrow {
  static void run(void* stream, const Widening& how, const std::byte* from, std::byte* to) {
    const auto size = static_cast<int>(how.narrow.h);
    const auto wide_size = static_cast<int>(how.wide.h);
    const auto channels = static_cast<int>(how.narrow.c);
    const int fold = how.fold;
    for_each_pack<1>(stream, how.narrow, [=] __device__(int tap, int channel) {
      const int row = tap / size % size;
      const int column = tap % size;
      const int pixel = (tap / size / size * wide_size + row / fold) * wide_size + column / fold;
      const int place = (pixel * fold + row % fold) * 8 + column % fold * 4 + channel;
      put_pack(reinterpret_cast<T*>(to) + (tap * channels + channel),
               fetch_pack<1>(reinterpret_cast<const T*>(from) + place));
    });
  }
};

}  // namespace

Launch stem_conv(const Conv& op, const Signature& tiles, const WidenedStem& stem,
                 Libraries& libraries) {
  const Launch wider = libraries.convolution(stem.op, stem.tiles);
  if (!wider) return {};
  const Conv::Shapes narrow = op.shapes(tiles);
  const Conv::Shapes wide = op.shapes(stem.tiles);
  const Widening images{narrow.x, wide.x, stem.fold,
                        static_cast<int>(op.window.padding - stem.op.window.padding)};
  const Widening filters{narrow.weight, wide.weight, stem.fold, 0};
  const int64_t x_offset = stem.op.workspace_bytes(stem.tiles, DeviceKind::Cuda);
  const int64_t weight_offset = x_offset + round_up(wide.x.bytes(), 256);
  return [=, type = narrow.x.type, forward = op.pass == Conv::Pass::Forward](const Addresses& at) {
    std::byte* x = at.workspace + x_offset;
    std::byte* weight = at.workspace + weight_offset;
    dispatch_type<Widen>(type, at.stream, images, at.inputs[forward ? 0 : 1], x);
    if (forward) {
      dispatch_type<Widen>(type, at.stream, filters, at.inputs[1], weight);
      return wider({std::array{x, weight}, at.outputs, at.workspace, at.stream});
    }
    wider({std::array{at.inputs[0], x}, std::array{weight}, at.workspace, at.stream});
    dispatch_type<Narrow>(type, at.stream, filters, weight, at.outputs[0]);
  };
}

}  // namespace isotrain::cuda
