#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/tokens.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct EmbedForward {
  static void run(const AddClassAndPosition& /*op*/, const Tiles& tiles) {
    const auto width = static_cast<int>(tiles.output(0).c);
    const Divisor tokens(tiles.output(0).w);
    const auto patches = tiles.in<T>(0);
    const auto first = tiles.in<T>(1);
    const auto positions = tiles.in<T>(2);
    const auto registers = tiles.in<T>(3);
    const Tiled<T> y = tiles.out<T>(0);
    const TokenIndices indices(tiles.input(0), tiles.input(2), tiles.output(0));
    for_each_pack<N>(tiles, tiles.output(0), [=] __device__(int row, int column) {
      const auto [sample, token] = tokens.divide(row);
      const Floats<N> value =
          token >= indices.prefix
              ? load<N>(patches + ((row - (sample + 1) * indices.prefix) * width + column))
              : look_up<N>(token == 0 ? first + column
                                      : registers + ((token - 1) * width + column));
      const int place = indices.position(token);
      const Floats<N> position =
          place < 0 ? no_term<N>() : look_up<N>(positions + (place * width + column));
      store<N>(y + (row * width + column), [&](int i) { return value[i] + position[i]; });
    });
  }
};

template <class T, int N>
struct EmbedBackward {
  static void run(const AddClassAndPositionGradient& /*op*/, const Tiles& tiles) {
    const Shape& shape = tiles.input(0);
    const auto samples = static_cast<int>(shape.n);
    const auto width = static_cast<int>(shape.c);
    const int length = narrow_count(shape.elements()) / samples;
    const auto dy = tiles.in<T>(0);
    const Tiled<T> dpatches = tiles.out<T>(0);
    const Tiled<T> dfirst = tiles.out<T>(1);
    const Tiled<T> dpositions = tiles.out<T>(2);
    const Tiled<T> dregisters = tiles.out<T>(3);
    const TokenIndices indices(tiles.output(0), tiles.output(2), shape);
    for_each_pack<N>(tiles, {.n = shape.w, .c = shape.c}, [=] __device__(int token, int column) {
      Floats<N> sum{};
      for (int sample = 0; sample < samples; ++sample) {
        const Floats<N> above = load<N>(dy + (sample * length + token * width + column));
        for (int i = 0; i < N; ++i) sum[i] += above[i];
        if (token >= indices.prefix)
          store<N>(
              dpatches + ((sample * indices.patches + token - indices.prefix) * width + column),
              [&](int i) { return above[i]; });
      }
      const auto total = [&](int i) { return sum[i]; };
      if (indices.position(token) >= 0)
        store<N>(dpositions + (indices.position(token) * width + column), total);
      if (token < indices.prefix)
        store<N>(token == 0 ? dfirst + column : dregisters + ((token - 1) * width + column), total);
    });
  }
};

}  // namespace

void add_tokens(KernelTable& table) {
  table.add(by_first_input<AddClassAndPosition, EmbedForward>);
  table.add(by_first_input<AddClassAndPositionGradient, EmbedBackward>);
}

}  // namespace isotrain::cuda
