#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/gelu.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct Forward {
  static void run(const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const T* x = call.in<T>(0);
    const T* bias = call.inputs() == 2 ? call.in<T>(1) : nullptr;
    T* y = call.out<T>(0);
    for_each_pack<N>(call.at.stream, shape, [=] __device__(int64_t row, int64_t column) {
      const Floats<N> value = load<N>(x + row * shape.c + column);
      const Floats<N> shift = load_term<N>(bias, column);
      store<N>(y + row * shape.c + column, [&](int i) { return gelu(value[i] + shift[i]); });
    });
  }
};

template <class T, int N>
struct Gradient {
  static void run(const GeluGradient& op, const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const T* dy = call.in<T>(0);
    const T* x = call.in<T>(1);
    T* dx = call.out<T>(0);
    if (!op.has_bias) {
      return for_each(call.at.stream, shape.elements() / N, [=] __device__(int64_t pack) {
        const Floats<N> above = load<N>(dy + pack * N);
        const Floats<N> value = load<N>(x + pack * N);
        store<N>(dx + pack * N, [&](int i) { return above[i] * gelu_slope(value[i]); });
      });
    }
    const T* bias = call.in<T>(2);
    T* dbias = call.out<T>(1);
    Workspace workspace(op, call, DeviceKind::Cuda);
    sum_columns<1, N>(
        call.at.stream, shape, workspace,
        [=] __device__(int64_t row, int64_t column, ColumnSums<1, N>& sums) {
          const int64_t at = row * shape.c + column;
          const Floats<N> above = load<N>(dy + at);
          const Floats<N> value = load<N>(x + at);
          const Floats<N> shift = load<N>(bias + column);
          store<N>(dx + at, [&](int i) {
            const float gradient = above[i] * gelu_slope(value[i] + shift[i]);
            sums[0][i] += gradient;
            return gradient;
          });
        },
        [=] __device__(int64_t column, std::array<double, 1> sums) {
          dbias[column] = T(static_cast<float>(sums[0]));
        });
  }
};

void gradient(const GeluGradient& op, const Call& call) {
  dispatch<Gradient>(call.tiles.inputs[0], op, call);
}

}  // namespace

void add_gelu(KernelTable& table) {
  table.add(by_first_input<Gelu, Forward>);
  table.add(gradient);
}

}  // namespace isotrain::cuda
