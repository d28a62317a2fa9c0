#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/tokens.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct EmbedForward {
  static void run(const Embed& /*op*/, const Tiles& tiles) {
    const auto width = static_cast<int>(tiles.output(0).c);
    const Divisor tokens(tiles.output(0).w);
    const auto patches = tiles.in<T>(0);
    const auto first = tiles.in<T>(1);
    const auto positions = tiles.in<T>(2);
    const Tiled<T> y = tiles.out<T>(0);
    for_each_pack<N>(tiles, tiles.output(0), [=] __device__(int row, int column) {
      const auto [sample, token] = tokens.divide(row);
      const Floats<N> value = token == 0 ? look_up<N>(first + column)
                                         : load<N>(patches + ((row - sample - 1) * width + column));
      const Floats<N> position = look_up<N>(positions + (token * width + column));
      store<N>(y + (row * width + column), [&](int i) { return value[i] + position[i]; });
    });
  }
};

template <class T, int N>
struct EmbedBackward {
  static void run(const EmbedGradient& /*op*/, const Tiles& tiles) {
    const Shape& shape = tiles.input(0);
    const auto samples = static_cast<int>(shape.n);
    const auto width = static_cast<int>(shape.c);
    const int length = narrow_count(shape.elements()) / samples;
    const auto dy = tiles.in<T>(0);
    const Tiled<T> dpatches = tiles.out<T>(0);
    const Tiled<T> dfirst = tiles.out<T>(1);
    const Tiled<T> dpositions = tiles.out<T>(2);
    for_each_pack<N>(tiles, flat(length), [=] __device__(int /*row*/, int at) {
      Floats<N> sum{};
      for (int sample = 0; sample < samples; ++sample) {
        const Floats<N> above = load<N>(dy + (sample * length + at));
        for (int i = 0; i < N; ++i) sum[i] += above[i];
        if (at >= width)
          store<N>(dpatches + (sample * (length - width) + at - width),
                   [&](int i) { return above[i]; });
      }
      const auto total = [&](int i) { return sum[i]; };
      store<N>(dpositions + at, total);
      if (at < width) store<N>(dfirst + at, total);
    });
  }
};

void first_token(const FirstToken& /*op*/, const Call& call) {
  const Tiles tiles(call);
  const Shape& tokens = tiles.input(0);
  copy_rows(tiles, tiles.output(0), tiles.in<std::byte>(0), tokens.w * tokens.c,
            tiles.out<std::byte>(0), tokens.c);
}

template <class T, int N>
struct FirstTokenBackward {
  static void run(const FirstTokenGradient& /*op*/, const Tiles& tiles) {
    const auto width = static_cast<int>(tiles.output(0).c);
    const Divisor tokens(tiles.output(0).w);
    const auto dy = tiles.in<T>(0);
    const Tiled<T> dx = tiles.out<T>(0);
    for_each_pack<N>(tiles, tiles.output(0), [=] __device__(int row, int column) {
      const auto [sample, token] = tokens.divide(row);
      const Floats<N> value = token == 0 ? load<N>(dy + (sample * width + column)) : Floats<N>{};
      store<N>(dx + (row * width + column), [&](int i) { return value[i]; });
    });
  }
};

}  // namespace

void add_tokens(KernelTable& table) {
  table.add(by_first_input<Embed, EmbedForward>);
  table.add(by_first_input<EmbedGradient, EmbedBackward>);
  table.add(first_token);
  table.add(by_first_input<FirstTokenGradient, FirstTokenBackward>);
}

}  // namespace isotrain::cuda
