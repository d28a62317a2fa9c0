#include <numeric>

#include "backend/common/formulas.h"
#include "backend/cuda/columns.cuh"
#include "backend/cuda/kernels.h"
#include "config/job.h"
#include "ir/ops/add.h"
#include "ir/ops/bias.h"
#include "ir/ops/channels.h"
#include "ir/ops/convert.h"
#include "ir/ops/normalize.h"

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
struct SumRowsKernel {
  static void run(const SumRows& op, const Tiles& tiles) {
    const auto width = static_cast<int>(tiles.input(0).c);
    const auto x = tiles.in<T>(0);
    const Tiled<T> result = tiles.out<T>(0);
    Workspace workspace = tiles.workspace(op);
    sum_columns<1, N>(
        tiles, workspace,
        [=] __device__(int column, Lane rows, ColumnSums<1, N>& sums) {
          rows.in_groups(column, [&](LaneGroup at) {
            const auto values = fetch_from_rows<N>(x.own(), width, at);
            at.for_each([&](int row) {
              const Floats<N> value = values[row].floats();
              for (int i = 0; i < N; ++i) sums[0][i] += value[i];
            });
          });
        },
        [=] __device__(int column, std::array<double, 1> sums) {
          result[column] = T(static_cast<float>(sums[0]));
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

template <class T, int N>
struct NormalizeKernel {
  static void run(const Normalize& op, const Call& call) {
    const Tiles tiles(call);
    const Divisor channels(tiles.input(0).c);
    auto* table = reinterpret_cast<float*>(call.at.workspace);  // one for all tiles
    for (int channel = 0; channel < channels.value(); ++channel) {
      const double mean = op.mean[channel];
      const double deviation = op.stddev[channel];
      for_each(tiles.stream, 256, [=] __device__(int64_t pixel) {
        table[channel * 256 + pixel] = normalized_pixel(static_cast<int>(pixel), mean, deviation);
      });
    }
    const auto pixels = tiles.in<uint8_t>(0);
    const Tiled<T> y = tiles.out<T>(0);
    for_each_pack<N>(tiles, as_one_row(tiles.input(0)), [=] __device__(int /*row*/, int at) {
      const Pack<uint8_t, N> pack = fetch_pack<N>(pixels + at);
      store<N>(y + at, [&](int i) {
        return table[channels.divide(at + i).remainder * 256 + pack.values[i]];
      });
    });
  }
};

/// Strides are in bytes.
template <class Unit>
void copy_units(const Where& where, int64_t rows, int64_t row_bytes, Tiled<const std::byte> from,
                int64_t from_stride, Tiled<std::byte> to, int64_t to_stride) {
  constexpr int kBytes = sizeof(Unit);
  for_each_pack<1>(where, {.n = rows, .c = row_bytes / kBytes}, [=] __device__(int row, int unit) {
    put(reinterpret_cast<Unit*>(to + row * to_stride) + unit,
        fetch(reinterpret_cast<const Unit*>(from + row * from_stride) + unit));
  });
}

void add(const Add& /*op*/, const Call& call) {
  dispatch<AddKernel>(as_one_row(call.tiles.outputs[0]), Tiles(call));
}

void normalize(const Normalize& op, const Call& call) {
  dispatch<NormalizeKernel>(as_one_row(call.tiles.outputs[0]), op, call);
}

void convert(const Convert& op, const Call& call) {
  const Tiles tiles(call);
  if (!tiles.is_plain(0)) return dispatch<Combine>(tiles.input(0), op, tiles);
  if (tiles.input(0).type == tiles.output(0).type)
    return dispatch<ConvertKernel>(as_one_row(tiles.input(0)), tiles);
  round_floats(tiles, tiles.output(0), tiles.in(0), tiles.out<std::byte>(0));
}

void concatenate(const Concatenate& op, const Call& call) {
  const Tiles tiles(call);
  Tiled<std::byte> y = tiles.out<std::byte>(0);
  for (int i = 0; i < tiles.inputs(); ++i) {
    const Shape part = op.seam.as_rows(tiles.input(i));
    copy_rows(tiles, part, tiles.in<std::byte>(i), part.c, y, op.seam.as_rows(tiles.output(0)).c);
    y = y.from(part.c * bytes_of(part.type));
  }
}

void take_channels(const TakeChannels& op, const Call& call) {
  const Tiles tiles(call);
  const Shape part = op.seam.as_rows(tiles.output(0));
  copy_rows(tiles, part, tiles.in<std::byte>(0).from(op.first * bytes_of(part.type)),
            op.seam.as_rows(tiles.input(0)).c, tiles.out<std::byte>(0), part.c);
}

}  // namespace

void copy_rows(const Where& where, const Shape& rows, Tiled<const std::byte> from,
               int64_t from_stride, Tiled<std::byte> to, int64_t to_stride) {
  const int64_t size = bytes_of(rows.type);
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(from.first) | reinterpret_cast<std::uintptr_t>(to.first);
  const bool wide =
      addresses % 16 == 0 && std::gcd(rows.c, std::gcd(from_stride, to_stride)) * size % 16 == 0;
  const auto copy = wide ? copy_units<Pack<uint32_t, 4>> : copy_units<std::uint16_t>;
  copy(where, rows.rows(), rows.c * size, from, from_stride * size, to, to_stride * size);
}

void round_floats(const Where& where, const Shape& tile, Tiled<const float> from,
                  Tiled<std::byte> to) {
  dispatch<ConvertKernel>(as_one_row(tile), where, tile.elements(), from, to);
}

void add_elementwise(KernelTable& table) {
  table.add(add);
  table.add(convert);
  table.add(by_first_input<Bias, Combine>);
  table.add(by_first_input<SumRows, SumRowsKernel>);
  table.add(concatenate);
  table.add(take_channels);
  table.add(normalize);
}

}  // namespace isotrain::cuda
