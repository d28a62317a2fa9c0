#include <limits>

#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct Passes {
  static void run(const BatchNorm& op, const Call& call) {
    Workspace workspace(op, call, DeviceKind::Cuda);
    auto* gains = workspace.take<float>(call.tiles.inputs[0].c);
    if (op.pass == BatchNorm::Pass::Training) {
      measure(op.epsilon, call, workspace, gains);
      normalize(op, call, call.out(1), gains, call.inputs() == 4 ? call.in<T>(3) : nullptr);
    } else if (op.pass == BatchNorm::Pass::Evaluation) {
      running_gains(op.epsilon, call, call.in(4), gains);
      normalize(op, call, call.in(3), gains, call.inputs() == 6 ? call.in<T>(5) : nullptr);
    } else if (op.pass == BatchNorm::Pass::FrozenGradient) {
      running_gains(op.epsilon, call, call.in(2), gains);
      frozen_gradient(op, call, gains);
    } else {
      gradient(op, call, workspace, gains);
    }
  }

  static void running_gains(double epsilon, const Call& call, const float* variance, float* gains) {
    const T* scale = call.in<T>(1);
    for_each(call.at.stream, call.tiles.inputs[0].c, [=] __device__(int64_t c) {
      gains[c] = static_cast<float>(static_cast<float>(scale[c]) *
                                    inverse_deviation(variance[c], epsilon));
    });
  }

  /// The sums are in fp32, so they are taken around the first row, where a large mean cannot
  /// cancel.
  static void measure(double epsilon, const Call& call, Workspace& workspace, float* gains) {
    const Shape shape = call.tiles.inputs[0];
    const T* x = call.in<T>(0);
    const T* scale = call.in<T>(1);
    float* saved = call.out(1);
    float* mean = call.out(2);
    float* variance = call.out(3);
    sum_columns<2, N>(
        call.at.stream, shape, workspace,
        [=] __device__(int64_t row, int64_t column, ColumnSums<2, N>& sums) {
          const Floats<N> origin = load<N>(x + column);
          const Floats<N> value = load<N>(x + row * shape.c + column);
          for (int i = 0; i < N; ++i) {
            const float offset = value[i] - origin[i];
            sums[0][i] += offset;
            sums[1][i] += offset * offset;
          }
        },
        [=] __device__(int64_t c, std::array<double, 2> sums) {
          const ChannelMoments moments(sums[0], sums[1], static_cast<double>(shape.rows()), epsilon,
                                       static_cast<float>(x[c]));
          saved[c] = mean[c] = moments.mean;
          saved[shape.c + c] = moments.inverse;
          variance[c] = moments.unbiased_variance;
          gains[c] = static_cast<float>(scale[c]) * moments.inverse;
        });
  }

  static void normalize(const BatchNorm& op, const Call& call, const float* means,
                        const float* gains, const T* residual) {
    const Shape shape = call.tiles.inputs[0];
    const float floor = op.relu ? 0 : -std::numeric_limits<float>::infinity();
    const T* x = call.in<T>(0);
    const T* shifts = call.in<T>(2);
    T* y = call.out<T>(0);
    for_each_pack<N>(call.at.stream, shape, [=] __device__(int64_t row, int64_t column) {
      const int64_t at = row * shape.c + column;
      const Floats<N> value = load<N>(x + at);
      const Floats<N> skipped = load_term<N>(residual, at);
      const Floats<N> mean = load<N>(means + column);
      const Floats<N> gain = load<N>(gains + column);
      const Floats<N> shift = load<N>(shifts + column);
      store<N>(y + at, [&](int i) {
        return rectify(batch_norm_output(value[i], mean[i], gain[i], shift[i]) + skipped[i], floor);
      });
    });
  }

  /// The gradient before the ReLU, if there is a `y`.
  __device__ static Floats<N> upstream(const T* dy, const T* y, int64_t at) {
    Floats<N> above = load<N>(dy + at);
    if (y == nullptr) return above;
    const Floats<N> output = load<N>(y + at);
    for (int i = 0; i < N; ++i) above[i] = rectify_gradient(above[i], output[i]);
    return above;
  }

  static void frozen_gradient(const BatchNorm& op, const Call& call, const float* gains) {
    const Shape shape = call.tiles.inputs[0];
    const T* dy = call.in<T>(0);
    const T* y = op.relu ? call.in<T>(3) : nullptr;
    T* dx = call.out<T>(0);
    T* dresidual = call.outputs() == 2 ? call.out<T>(1) : nullptr;
    for_each_pack<N>(call.at.stream, shape, [=] __device__(int64_t row, int64_t column) {
      const int64_t at = row * shape.c + column;
      const Floats<N> above = upstream(dy, y, at);
      const Floats<N> gain = load<N>(gains + column);
      if (dresidual != nullptr) store<N>(dresidual + at, [&](int i) { return above[i]; });
      store<N>(dx + at, [&](int i) { return above[i] * gain[i]; });
    });
  }

  static void gradient(const BatchNorm& op, const Call& call, Workspace& workspace, float* gains) {
    const Shape shape = call.tiles.inputs[0];
    const T* dy = call.in<T>(0);
    const T* x = call.in<T>(1);
    const T* scale = call.in<T>(2);
    const float* saved = call.in(3);
    const T* y = op.relu ? call.in<T>(4) : nullptr;
    T* dx = call.out<T>(0);
    T* dscale = call.out<T>(1);
    T* dshift = call.out<T>(2);
    T* dresidual = call.outputs() == 4 ? call.out<T>(3) : nullptr;
    auto* offsets = workspace.take<float>(shape.c);
    auto* slopes = workspace.take<float>(shape.c);

    sum_columns<2, N>(
        call.at.stream, shape, workspace,
        [=] __device__(int64_t row, int64_t column, ColumnSums<2, N>& sums) {
          const int64_t at = row * shape.c + column;
          const Floats<N> above = upstream(dy, y, at);
          const Floats<N> value = load<N>(x + at);
          const Floats<N> mean = load<N>(saved + column);
          if (dresidual != nullptr) store<N>(dresidual + at, [&](int i) { return above[i]; });
          for (int i = 0; i < N; ++i) {
            sums[0][i] += above[i];
            sums[1][i] += above[i] * (value[i] - mean[i]);
          }
        },
        [=] __device__(int64_t c, std::array<double, 2> sums) {
          const float inverse = saved[shape.c + c];
          const ChannelGradients channel(sums[0], sums[1], static_cast<double>(shape.rows()),
                                         inverse);
          dscale[c] = T(channel.dscale);
          dshift[c] = T(channel.dshift);
          offsets[c] = channel.offset;
          slopes[c] = channel.slope;
          gains[c] = static_cast<float>(scale[c]) * inverse;
        });

    if (dresidual != nullptr) {  // it holds the same, and is one tile less to read
      dy = dresidual;
      y = nullptr;
    }
    for_each_pack<N>(call.at.stream, shape, [=] __device__(int64_t row, int64_t column) {
      const int64_t at = row * shape.c + column;
      const Floats<N> above = upstream(dy, y, at);
      const Floats<N> value = load<N>(x + at);
      const Floats<N> mean = load<N>(saved + column);
      const Floats<N> offset = load<N>(offsets + column);
      const Floats<N> slope = load<N>(slopes + column);
      const Floats<N> gain = load<N>(gains + column);
      store<N>(dx + at, [&](int i) {
        return batch_norm_gradient(above[i], value[i] - mean[i], offset[i], slope[i], gain[i]);
      });
    });
  }
};

void batch_norm(const BatchNorm& op, const Call& call) {
  dispatch<Passes>(call.tiles.inputs[0], op, call);
}

}  // namespace

void add_batch_norm(KernelTable& table) { table.add(batch_norm); }

}  // namespace isotrain::cuda
