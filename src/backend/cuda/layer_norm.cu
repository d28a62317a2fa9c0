#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/layer_norm.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct Forward {
  static void run(const LayerNorm& op, const Call& call) {
    const int64_t width = call.tiles.inputs[0].c;
    const double epsilon = op.epsilon;
    const T* input = call.in<T>(0);
    const T* scales = call.in<T>(1);
    const T* shifts = call.in<T>(2);
    T* y = call.out<T>(0);
    float* saved = call.out(1);
    for_each_row(call.at.stream, call.tiles.inputs[0].rows(),
                 [=] __device__(int64_t row, Warp warp) {
                   const T* x = input + row * width;
                   const auto mean_of = [&](auto term) {
                     float sum = 0;
                     for (int64_t c = warp.lane * N; c < width; c += kWarpSize * N) {
                       for (const float value : load<N>(x + c)) sum += term(value);
                     }
                     return Warp::sum(sum) / static_cast<float>(width);
                   };
                   const float mean = mean_of([](float value) { return value; });
                   const float variance =
                       mean_of([mean](float value) { return (value - mean) * (value - mean); });
                   const auto inverse = static_cast<float>(inverse_deviation(variance, epsilon));
                   for (int64_t c = warp.lane * N; c < width; c += kWarpSize * N) {
                     const Floats<N> value = load<N>(x + c);
                     const Floats<N> scale = load<N>(scales + c);
                     const Floats<N> shift = load<N>(shifts + c);
                     store<N>(y + row * width + c, [&](int i) {
                       return standardize(value[i], mean, inverse) * scale[i] + shift[i];
                     });
                   }
                   if (warp.lane < 2) saved[2 * row + warp.lane] = warp.lane == 0 ? mean : inverse;
                 });
  }
};

template <class T, int N>
struct Gradient {
  static void run(const LayerNormGradient& op, const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const T* dy = call.in<T>(0);
    const T* x = call.in<T>(1);
    const T* scales = call.in<T>(2);
    const float* saved = call.in(3);
    T* dx = call.out<T>(0);
    T* dscale = call.out<T>(1);
    T* dshift = call.out<T>(2);

    for_each_row(call.at.stream, shape.rows(), [=] __device__(int64_t row, Warp warp) {
      const float inverse = saved[2 * row + 1];
      const auto for_each_own = [&](auto visit) {
        for (int64_t c = warp.lane * N; c < shape.c; c += kWarpSize * N) {
          Floats<N> scaled = load<N>(dy + row * shape.c + c);
          Floats<N> normal = load<N>(x + row * shape.c + c);
          const Floats<N> scale = load<N>(scales + c);
          for (int i = 0; i < N; ++i) {
            scaled[i] *= scale[i];
            normal[i] = standardize(normal[i], saved[2 * row], inverse);
          }
          visit(c, scaled, normal);
        }
      };
      float mean = 0;
      float slope = 0;
      for_each_own([&](int64_t /*c*/, const Floats<N>& scaled, const Floats<N>& normal) {
        for (int i = 0; i < N; ++i) {
          mean += scaled[i];
          slope += scaled[i] * normal[i];
        }
      });
      mean = Warp::sum(mean) / static_cast<float>(shape.c);
      slope = Warp::sum(slope) / static_cast<float>(shape.c);
      for_each_own([&](int64_t c, const Floats<N>& scaled, const Floats<N>& normal) {
        store<N>(dx + row * shape.c + c, [&](int i) {
          return layer_norm_gradient(scaled[i], normal[i], mean, slope, inverse);
        });
      });
    });

    Workspace workspace(op, call, DeviceKind::Cuda);
    sum_columns<2, N>(
        call.at.stream, shape, workspace,
        [=] __device__(int64_t row, int64_t column, ColumnSums<2, N>& sums) {
          const Floats<N> above = load<N>(dy + row * shape.c + column);
          const Floats<N> value = load<N>(x + row * shape.c + column);
          for (int i = 0; i < N; ++i) {
            sums[0][i] += above[i] * standardize(value[i], saved[2 * row], saved[2 * row + 1]);
            sums[1][i] += above[i];
          }
        },
        [=] __device__(int64_t column, std::array<double, 2> sums) {
          dscale[column] = T(static_cast<float>(sums[0]));
          dshift[column] = T(static_cast<float>(sums[1]));
        });
  }
};

/// In fp32 a thread takes single elements, so that a row has the lanes that it has on the CPU.
Shape packed_rows(const Call& call) {
  return call.tiles.inputs[0].type == DType::F32 ? flat(1) : call.tiles.inputs[0];
}

void forward(const LayerNorm& op, const Call& call) {
  dispatch<Forward>(packed_rows(call), op, call);
}
void gradient(const LayerNormGradient& op, const Call& call) {
  dispatch<Gradient>(packed_rows(call), op, call);
}

}  // namespace

void add_layer_norm(KernelTable& table) {
  table.add(forward);
  table.add(gradient);
}

}  // namespace isotrain::cuda
