#include <numeric>

#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "config/job.h"
#include "ir/ops/add.h"
#include "ir/ops/bias.h"
#include "ir/ops/channels.h"
#include "ir/ops/convert.h"
#include "ir/ops/multiply.h"
#include "ir/ops/normalize.h"
#include "ir/ops/relu.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct AddKernel {
  static void run(const Call& call) {
    T* sum = call.out<T>(0);
    const int64_t packs = call.tiles.outputs[0].elements() / N;
    if (call.inputs() != 2) return tree(call, sum, packs);
    const T* left = call.in<T>(0);
    const T* right = call.in<T>(1);
    for_each(call.at.stream, packs, [=] __device__(int64_t pack) {
      const Floats<N> a = load<N>(left + pack * N);
      const Floats<N> b = load<N>(right + pack * N);
      store<N>(sum + pack * N, [&](int i) { return a[i] + b[i]; });
    });
  }

  /// Counts in binary: `waiting[level]` is the sum of a finished subtree of 2^level terms.
  static void tree(const Call& call, T* sum, int64_t packs) {
    constexpr int kLevels = std::bit_width(unsigned{kLargestMaxTp});
    const int count = call.inputs();
    std::array<const T*, kLargestMaxTp> terms{};
    for (int i = 0; i < count; ++i) terms.at(i) = call.in<T>(i);
    for_each(call.at.stream, packs, [=] __device__(int64_t pack) {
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

template <class T, int N>
struct BiasKernel {
  static void run(const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const T* x = call.in<T>(0);
    const T* bias = call.in<T>(1);
    const T* residual = call.inputs() == 3 ? call.in<T>(2) : nullptr;
    T* y = call.out<T>(0);
    for_each_pack<N>(call.at.stream, shape, [=] __device__(int64_t row, int64_t column) {
      const int64_t at = row * shape.c + column;
      const Floats<N> value = load<N>(x + at);
      const Floats<N> shift = load<N>(bias + column);
      const Floats<N> skipped = load_term<N>(residual, at);
      store<N>(y + at, [&](int i) { return (value[i] + shift[i]) + skipped[i]; });
    });
  }
};

template <class T, int N>
struct MultiplyKernel {
  static void run(bool by_channel, const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const T* x = call.in<T>(0);
    const T* factors = call.in<T>(1);
    T* y = call.out<T>(0);
    for_each_pack<N>(call.at.stream, shape, [=] __device__(int64_t row, int64_t column) {
      const int64_t at = row * shape.c + column;
      const Floats<N> value = load<N>(x + at);
      const Floats<N> factor = load<N>(factors + (by_channel ? column : at));
      store<N>(y + at, [&](int i) { return value[i] * factor[i]; });
    });
  }
};

template <class T, int N>
struct SumRowsKernel {
  static void run(const SumRows& op, const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const T* x = call.in<T>(0);
    T* result = call.out<T>(0);
    Workspace workspace(op, call, DeviceKind::Cuda);
    sum_columns<1, N>(
        call.at.stream, shape, workspace,
        [=] __device__(int64_t row, int64_t column, ColumnSums<1, N>& sums) {
          const Floats<N> value = load<N>(x + row * shape.c + column);
          for (int i = 0; i < N; ++i) sums[0][i] += value[i];
        },
        [=] __device__(int64_t column, std::array<double, 1> sums) {
          result[column] = T(static_cast<float>(sums[0]));
        });
  }
};

/// With one input it is the ReLU, and with two its gradient.
template <class T, int N>
struct ReluKernel {
  static void run(const Call& call) {
    const T* first = call.in<T>(0);
    const T* y = call.inputs() == 2 ? call.in<T>(1) : nullptr;
    T* result = call.out<T>(0);
    for_each(call.at.stream, call.tiles.inputs[0].elements() / N, [=] __device__(int64_t pack) {
      const Floats<N> value = load<N>(first + pack * N);
      const Floats<N> output = y != nullptr ? load<N>(y + pack * N) : value;
      store<N>(result + pack * N, [&](int i) {
        return y != nullptr ? rectify_gradient(value[i], output[i]) : rectify(value[i]);
      });
    });
  }
};

template <class T, int N>
struct RoundKernel {
  static void run(void* stream, int64_t elements, const float* from, void* rounded) {
    T* to = static_cast<T*>(rounded);
    for_each(stream, elements / N, [=] __device__(int64_t pack) {
      const Floats<N> value = load<N>(from + pack * N);
      store<N>(to + pack * N, [&](int i) { return value[i]; });
    });
  }
};

template <class T, int N>
struct NormalizeKernel {
  static void run(const Normalize& op, const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    auto* table = reinterpret_cast<float*>(call.at.workspace);
    for (int64_t channel = 0; channel < shape.c; ++channel) {
      const double mean = op.mean[channel];
      const double deviation = op.stddev[channel];
      for_each(call.at.stream, 256, [=] __device__(int64_t pixel) {
        table[channel * 256 + pixel] = normalized_pixel(static_cast<int>(pixel), mean, deviation);
      });
    }
    const auto* pixels = call.in<uint8_t>(0);
    T* y = call.out<T>(0);
    for_each(call.at.stream, shape.elements() / N, [=] __device__(int64_t pack) {
      const int64_t first = pack * N % shape.c;
      store<N>(y + pack * N, [&](int i) {
        const int channel = static_cast<int>(first + i) % static_cast<int>(shape.c);
        return table[channel * 256 + pixels[pack * N + i]];
      });
    });
  }
};

/// Strides are in bytes.
template <class Unit>
void copy_units(void* stream, int64_t rows, int64_t row_bytes, const std::byte* from,
                int64_t from_stride, std::byte* to, int64_t to_stride) {
  constexpr int kBytes = sizeof(Unit);
  for_each_pack<kBytes>(stream, {.n = rows, .c = row_bytes},
                        [=] __device__(int64_t row, int64_t byte) {
                          *reinterpret_cast<Unit*>(to + row * to_stride + byte) =
                              *reinterpret_cast<const Unit*>(from + row * from_stride + byte);
                        });
}

void add(const Add& /*op*/, const Call& call) {
  dispatch<AddKernel>(as_one_row(call.tiles.outputs[0]), call);
}

void multiply(const Multiply& op, const Call& call) {
  dispatch<MultiplyKernel>(call.tiles.inputs[0], op.by_channel, call);
}

void sum_rows(const SumRows& op, const Call& call) {
  dispatch<SumRowsKernel>(call.tiles.inputs[0], op, call);
}

template <class Either>
void relu(const Either& /*op*/, const Call& call) {
  dispatch<ReluKernel>(as_one_row(call.tiles.inputs[0]), call);
}

void normalize(const Normalize& op, const Call& call) {
  dispatch<NormalizeKernel>(as_one_row(call.tiles.outputs[0]), op, call);
}

void convert(const Convert& /*op*/, const Call& call) {
  const Shape result = as_one_row(call.tiles.outputs[0]);
  if (call.tiles.inputs[0].type == result.type)
    return copy_rows(call.at.stream, result, call.in(0), 0, call.out(0), 0);
  round_floats(call.at.stream, result, call.in(0), call.out(0));
}

void concatenate(const Concatenate& /*op*/, const Call& call) {
  auto* y = call.out<std::byte>(0);
  for (int i = 0; i < call.inputs(); ++i) {
    const Shape& part = call.tiles.inputs[i];
    copy_rows(call.at.stream, part, call.in(i), part.c, y, call.tiles.outputs[0].c);
    y += part.c * bytes_of(part.type);
  }
}

void take_channels(const TakeChannels& op, const Call& call) {
  const Shape& part = call.tiles.outputs[0];
  copy_rows(call.at.stream, part, call.in<std::byte>(0) + op.first * bytes_of(part.type),
            call.tiles.inputs[0].c, call.out(0), part.c);
}

}  // namespace

void copy_rows(void* stream, const Shape& rows, const void* from, int64_t from_stride, void* to,
               int64_t to_stride) {
  const int64_t size = bytes_of(rows.type);
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to);
  const bool wide =
      addresses % 16 == 0 && std::gcd(rows.c, std::gcd(from_stride, to_stride)) * size % 16 == 0;
  const auto copy = wide ? copy_units<Pack<uint32_t, 4>> : copy_units<std::uint16_t>;
  copy(stream, rows.rows(), rows.c * size, static_cast<const std::byte*>(from), from_stride * size,
       static_cast<std::byte*>(to), to_stride * size);
}

void round_floats(void* stream, const Shape& tile, const float* from, void* to) {
  dispatch<RoundKernel>(as_one_row(tile), stream, tile.elements(), from, to);
}

void add_elementwise(KernelTable& table) {
  table.add(add);
  table.add(convert);
  table.add(relu<Relu>);
  table.add(relu<ReluGradient>);
  table.add(by_first_input<Bias, BiasKernel>);
  table.add(multiply);
  table.add(sum_rows);
  table.add(concatenate);
  table.add(take_channels);
  table.add(normalize);
}

}  // namespace isotrain::cuda
