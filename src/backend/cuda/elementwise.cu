
#include "backend/common/formulas.h"
#include "backend/cuda/columns.cuh"
#include "backend/cuda/kernels.h"
#include "config/job.h"
#include "ir/ops/add.h"
#include "ir/ops/bias.h"
#include "ir/ops/convert.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct AddKernel {
  static void run(const Tiles& tiles) {
    const Tiled<T> sum = tiles.out<T>(0);
    const int64_t packs = tiles.output(0).elements() / N;
    if (tiles.inputs() != 2) return tree(tiles, sum, packs);
    const auto left = tiles.in<T>(0);
    const auto right = tiles.in<T>(1);
    for_each(tiles, packs, [=] __device__(int64_t pack) {
      const Floats<N> a = load<N>(left + pack * N);
      const Floats<N> b = load<N>(right + pack * N);
      store<N>(sum + pack * N, [&](int i) { return a[i] + b[i]; });
    });
  }

  /// Counts in binary: `waiting[level]` is the sum of a finished subtree of 2^level terms.
  static void tree(const Tiles& tiles, Tiled<T> sum, int64_t packs) {
    constexpr int kLevels = std::bit_width(unsigned{kLargestMaxTp});
    const int count = tiles.inputs();
    std::array<Tiled<const T>, kLargestMaxTp> terms{};
    for (int i = 0; i < count; ++i) terms.at(i) = tiles.in<T>(i);
    for_each(tiles, packs, [=] __device__(int64_t pack) {
      std::array<Floats<N>, kLevels> waiting{};
      Floats<N> node{};
      for (int term = 0; term < count; ++term) {
        node = load<N>(terms[term] + pack * N);
        int level = 0;
        for (; (term >> level & 1) != 0; ++level) {
          for (int i = 0; i < N; ++i) node[i] = rounded_to<T>(waiting[level][i] + node[i]);
        }
        waiting[level] = node;
      }
      store<N>(sum + pack * N, [&](int i) { return node[i]; });
    });
  }
};

/// Stores what a view puts together. A bias is such a view of its first input.
template <class T, int N>
struct Combine {
  static void run(const Convert& /*op*/, const Tiles& tiles) { copy(tiles, tiles.source<T>(0)); }

  static void run(const Bias& /*op*/, const Tiles& tiles) {
    Source<T> x = tiles.source<T>(0);
    x.bias = tiles.in<T>(1);
    x.addend = tiles.in<T>(2);
    copy(tiles, x);
  }

  static void copy(const Tiles& tiles, Source<T> x) {
    const Tiled<T> y = tiles.out<T>(0);
    using Rows = Group<2, 1>;
    for_each_group<N, Rows::kSize>(tiles, tiles.input(0), [=] __device__(Rows at) {
      const auto values = x.template read<N>(at);
      at.for_each(
          [&](int i) { put_pack(y + (at.row_of(i) * x.channels + at.column), values[i].pack()); });
    });
  }
};

template <class T, int N>
struct ConvertKernel {
  template <class From>
  static void run(const Where& where, int64_t elements, Tiled<const From> from,
                  Tiled<std::byte> to) {
    for_each(where, elements / N, [=] __device__(int64_t pack) {
      const Floats<N> value = load<N>(from + pack * N);
      store<N>(reinterpret_cast<T*>(to.own()) + pack * N, [&](int i) { return value[i]; });
    });
  }

  static void run(const Tiles& tiles) {
    run(tiles, tiles.input(0).elements(), tiles.in<T>(0), tiles.out<std::byte>(0));
  }
};

void add(const Add& /*op*/, const Call& call) {
  dispatch<AddKernel>(as_one_row(call.tiles.outputs[0]), Tiles(call));
}

void convert(const Convert& op, const Call& call) {
  const Tiles tiles(call);
  if (!tiles.is_plain(0)) return dispatch<Combine>(tiles.input(0), op, tiles);
  if (tiles.input(0).type == tiles.output(0).type)
    return dispatch<ConvertKernel>(as_one_row(tiles.input(0)), tiles);
  round_floats(tiles, tiles.output(0), tiles.in(0), tiles.out<std::byte>(0));
}

}  // namespace

void round_floats(const Where& where, const Shape& tile, Tiled<const float> from,
                  Tiled<std::byte> to) {
  dispatch<ConvertKernel>(as_one_row(tile), where, tile.elements(), from, to);
}

void add_elementwise(KernelTable& table) {
  table.add(add);
  table.add(convert);
  table.add(by_first_input<Bias, Combine>);
}

}  // namespace isotrain::cuda
