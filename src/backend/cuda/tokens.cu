#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/tokens.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct EmbedForward {
  static void run(const Call& call) {
    const Shape shape = call.tiles.outputs[0];
    const T* patches = call.in<T>(0);
    const T* first = call.in<T>(1);
    const T* positions = call.in<T>(2);
    T* y = call.out<T>(0);
    for_each_pack<N>(call.at.stream, shape, [=] __device__(int64_t row, int64_t column) {
      const int64_t token = row % shape.w;
      const Floats<N> value =
          load<N>((token == 0 ? first : patches + (row - row / shape.w - 1) * shape.c) + column);
      const Floats<N> position = load<N>(positions + token * shape.c + column);
      store<N>(y + row * shape.c + column, [&](int i) { return value[i] + position[i]; });
    });
  }
};

template <class T, int N>
struct EmbedBackward {
  static void run(const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const int64_t length = shape.w * shape.c;
    const T* dy = call.in<T>(0);
    T* dfirst = call.out<T>(1);
    T* dpositions = call.out<T>(2);
    const Shape patches{.n = shape.n, .c = length - shape.c, .type = shape.type};
    copy_rows(call.at.stream, patches, dy + shape.c, length, call.out<T>(0), patches.c);
    for_each(call.at.stream, length / N, [=] __device__(int64_t pack) {
      Floats<N> sum{};
      for (int64_t sample = 0; sample < shape.n; ++sample) {
        const Floats<N> above = load<N>(dy + sample * length + pack * N);
        for (int i = 0; i < N; ++i) sum[i] += above[i];
      }
      const auto total = [&](int i) { return sum[i]; };
      store<N>(dpositions + pack * N, total);
      if (pack * N < shape.c) store<N>(dfirst + pack * N, total);
    });
  }
};

void first_token(const FirstToken& /*op*/, const Call& call) {
  const Shape& tokens = call.tiles.inputs[0];
  copy_rows(call.at.stream, call.tiles.outputs[0], call.in(0), tokens.w * tokens.c, call.out(0),
            tokens.c);
}

void first_token_gradient(const FirstTokenGradient& /*op*/, const Call& call) {
  const Shape& tokens = call.tiles.outputs[0];
  clear_bytes(call.out(0), tokens.bytes(), call.at.stream);
  copy_rows(call.at.stream, call.tiles.inputs[0], call.in(0), tokens.c, call.out(0),
            tokens.w * tokens.c);
}

}  // namespace

void add_tokens(KernelTable& table) {
  table.add(by_first_input<Embed, EmbedForward>);
  table.add(by_first_input<EmbedGradient, EmbedBackward>);
  table.add(first_token);
  table.add(first_token_gradient);
}

}  // namespace isotrain::cuda
