#include <limits>

#include "backend/common/formulas.h"
#include "backend/cuda/columns.cuh"
#include "backend/cuda/kernels.h"

// Each way takes two passes over the tile: one for the sums, and one that applies them. The first
// goes backwards.

namespace isotrain::cuda {

namespace {

/// The gradient before the ReLU, by its outputs or by their mask. Without either it is dy.
template <class T, int N>
struct Upstream {
  static Upstream of(const BatchNorm& op, const Tiles& tiles) {
    const int last = tiles.inputs() - 1;
    if (!op.relu) return {tiles.source<T>(0)};
    if (tiles.input(last).type == DType::U8)
      return {tiles.source<T>(0), {}, tiles.in<uint8_t>(last)};
    return {tiles.source<T>(0), tiles.in<T>(last)};
  }

  /// What is under way of a group.
  template <class At>
  struct Started {
    HeldGroup<T, N, At> above;
    std::array<unsigned, At::kSize> bits{};
  };

  template <class At>
  __device__ Started<At> start(const At& at) const {
    Started<At> started{dy.template start<N>(at)};
    if (mask) {
      const uint8_t* const first = mask + static_cast<unsigned>(at.first(dy.channels)) / N;
      const unsigned step = static_cast<unsigned>(at.step(dy.channels)) / N;
      at.for_each([&](int row) { started.bits[row] = fetch(first + row * step); });
    } else {
      started.bits.fill(~0U);
    }
    return started;
  }

  /// Returns a function that gives the floats of each pack.
  template <class At>
  __device__ auto complete(const At& at, Started<At> started) const {
    dy.template complete<N>(at, started.above);
    if (y) {
      const auto outputs = fetch_from_rows<N>(y.own(), dy.channels, at);
      at.for_each([&](int row) {
        const Floats<N> output = outputs[row].floats();
        started.bits[row] = 0;
        for (int i = 0; i < N; ++i) started.bits[row] |= (output[i] > 0 ? 1U : 0U) << i;
      });
    }
    return [started](int row) {
      Floats<N> above = started.above[row].floats();
      for (int i = 0; i < N; ++i) above[i] = (started.bits[row] >> i & 1U) != 0 ? above[i] : 0.0F;
      return above;
    };
  }

  Source<T> dy;
  Tiled<const T> y = {};
  Tiled<const uint8_t> mask = {};
};

/// Calls `use(element, ValueAndDerivative)` with the activation of each of the norm's outputs.
/// Those are rounded as they would be before the map that it stands for.
template <class T, int N, class Use>
__device__ void activate(const Unary& function, const Floats<N>& normal, Use use) {
  const auto each = [&](auto formula) {
    ISOTRAIN_UNROLL
    for (int i = 0; i < N; ++i) use(i, formula(rounded_to<T>(normal[i])));
  };
  if (function.op == UnaryOp::Silu)
    return each([](float x) { return value_and_derivative({UnaryOp::Silu}, x); });
  if (function.op == UnaryOp::HardSwish)
    return each([](float x) { return value_and_derivative({UnaryOp::HardSwish}, x); });
  each([&](float x) { return clamped(x, function.a, function.b); });
}

/// The gradient before the activation, if `kIsThere`. It computes the argument from x again.
template <class T, int N, bool kIsThere>
class ThroughActivation {
 public:
  ThroughActivation(const BatchNorm& op, const Tiles& tiles)
      : function_(op.activation.value_or(Unary{})),
        scales_(tiles.in<T>(2)),
        shifts_(kIsThere ? tiles.in<T>(4) : Tiled<const T>()),
        saved_(tiles.in(3)),
        channels_(static_cast<int>(tiles.input(0).c)) {}

  /// Returns a function of the packs of dy and x at this column.
  __device__ auto at(int column) const {
    if constexpr (kIsThere) {
      const Floats<N> mean = look_up<N>(saved_ + column);
      const Floats<N> shift = look_up<N>(shifts_ + column);
      Floats<N> gain = look_up<N>(scales_ + column);
      for (int i = 0; const float inverse : look_up<N>(saved_ + channels_ + column))
        gain[i++] *= inverse;
      return [this, mean, gain, shift](Floats<N> dy, Floats<N> x) {
        for (int i = 0; i < N; ++i) x[i] = batch_norm_output(x[i], mean[i], gain[i], shift[i]);
        activate<T, N>(function_, x, [&](int i, ValueAndDerivative activation) {
          dy[i] = rounded_to<T>(dy[i] * activation.derivative);
        });
        return dy;
      };
    } else {
      return [](const Floats<N>& dy, const Floats<N>& /*x*/) { return dy; };
    }
  }

 private:
  Unary function_;
  Tiled<const T> scales_, shifts_;
  Tiled<const float> saved_;
  int channels_;
};

template <class T, int N, bool kActivates = false>
struct Passes {
  /// What a thread of a second pass takes, so that two rows share what it looks up.
  using Rows = Group<2, 1>;
  /// An activation's constants leave registers for fewer.
  using SummedRows = Group<kActivates ? 2 : 4, kColumnLanes>;

  static void run(const BatchNorm& op, const Tiles& tiles) {
    if constexpr (N > 1 && !kActivates) {
      if (op.activation) return Passes<T, N, true>::run(op, tiles);
    }
    Workspace workspace = tiles.workspace(op);
    const Tiled<float> gains = tiles.take(workspace, tiles.input(0).c);
    const Tiles backwards = tiles.backwards();
    if (op.pass == BatchNorm::Pass::Training) {
      Passes<T, N>::measure(op.epsilon, backwards, workspace, backwards.ordered(gains));
      normalize(op, tiles, tiles.source<T>(0).again(), tiles.out(1).read_only(), gains,
                tiles.out<uint8_t>(4));
    } else if (op.pass == BatchNorm::Pass::Gradient) {
      const Tiled<float> offsets = tiles.take(workspace, tiles.input(0).c);
      const Tiled<float> slopes = tiles.take(workspace, tiles.input(0).c);
      sum_gradient(op, backwards, workspace, backwards.ordered(gains), backwards.ordered(offsets),
                   backwards.ordered(slopes));
      write_gradient(op, tiles, gains, offsets, slopes);
    } else if constexpr (!kActivates) {
      const bool is_forward = op.pass == BatchNorm::Pass::Evaluation;
      running_gains(op.epsilon, tiles, tiles.in(is_forward ? 4 : 2), gains);
      is_forward
          ? normalize(op, tiles, tiles.source<T>(0), tiles.in(3), gains, tiles.out<uint8_t>(1))
          : frozen_gradient(op, tiles, gains);
    }
  }

  static void running_gains(double epsilon, const Tiles& tiles, Tiled<const float> variance,
                            Tiled<float> gains) {
    const auto scale = tiles.in<T>(1);
    for_each(tiles, tiles.input(0).c, [=] __device__(int64_t c) {
      gains[c] = static_cast<float>(static_cast<float>(scale[c]) *
                                    inverse_deviation(variance[c], epsilon));
    });
  }

  /// The sums are in fp32, so they are taken around the first row, where a large mean cannot
  /// cancel.
  static void measure(double epsilon, const Tiles& tiles, Workspace& workspace,
                      Tiled<float> gains) {
    const auto count = static_cast<double>(tiles.input(0).rows());
    const Source<T> x = tiles.source<T>(0);
    const auto scale = tiles.in<T>(1);
    const Tiled<float> saved = tiles.out(1);
    const Tiled<float> mean = tiles.out(2);
    const Tiled<float> variance = tiles.out(3);
    const Tiled<float> origins = tiles.take(workspace, x.channels);
    const int channels = x.channels;
    sum_columns<2, N>(
        tiles, workspace,
        [=] __device__(int column, Lane rows, ColumnSums<2, N>& sums) {
          const Floats<N> origin = x.template read<N>(OnePack{0, column})[0].floats();
          if (rows.first == 0) {
            for (int i = 0; i < N; ++i) origins[column + i] = origin[i];
          }
          rows.in_groups(column, [&](LaneGroup at) {
            const auto values = x.template read<N>(at);
            x.template keep<N>(at, values);
            at.for_each([&](int row) {
              const Floats<N> value = values[row].floats();
              for (int i = 0; i < N; ++i) {
                const float offset = value[i] - origin[i];
                sums[0][i] += offset;
                sums[1][i] += offset * offset;
              }
            });
          });
        },
        [=] __device__(int c, std::array<double, 2> sums) {
          const ChannelMoments moments(sums[0], sums[1], count, epsilon, origins[c]);
          saved[c] = mean[c] = moments.mean;
          saved[channels + c] = moments.inverse;
          variance[c] = moments.unbiased_variance;
          gains[c] = static_cast<float>(scale[c]) * moments.inverse;
        });
  }

  static void normalize(const BatchNorm& op, const Tiles& tiles, Source<T> x,
                        Tiled<const float> means, Tiled<float> gains, Tiled<uint8_t> mask) {
    const float floor = op.relu ? 0 : -std::numeric_limits<float>::infinity();
    const Source<T> residual = tiles.source<T>(op.residual_input());
    const auto shifts = tiles.in<T>(2);
    const Tiled<T> y = tiles.out<T>(0);
    const Unary function = op.activation.value_or(Unary{});
    for_each_group<N, Rows::kSize>(tiles, tiles.input(0), [=] __device__(Rows at) {
      auto values = x.template start<N>(at);
      HeldGroup<T, N, Rows> residuals;
      if (residual) residuals = residual.template start<N>(at);
      x.template complete<N>(at, values);
      x.template keep<N>(at, values);
      if (residual) residual.template complete<N>(at, residuals);
      const Floats<N> mean = look_up<N>(means + at.column);
      const Floats<N> gain = look_up<N>(gains + at.column);
      const Floats<N> shift = look_up<N>(shifts + at.column);
      at.for_each([&](int row) {
        const unsigned first = at.row_of(row) * x.channels + at.column;
        const Floats<N> value = values[row].floats();
        const Floats<N> skipped = residual ? residuals[row].floats() : no_term<N>();
        unsigned bits = 0;
        Floats<N> output;
        for (int i = 0; i < N; ++i) {
          output[i] =
              rectify(batch_norm_output(value[i], mean[i], gain[i], shift[i]) + skipped[i], floor);
          bits |= (rounded_to<T>(output[i]) > 0 ? 1U : 0U) << i;
        }
        if (kActivates) {
          activate<T, N>(function, output, [&](int i, ValueAndDerivative activation) {
            output[i] = activation.value;
          });
        }
        store<N>(y + first, [&](int i) { return output[i]; });
        if (mask) put(mask + first / N, static_cast<uint8_t>(bits));
      });
    });
  }

  static void frozen_gradient(const BatchNorm& op, const Tiles& tiles, Tiled<float> gains) {
    const auto upstream = Upstream<T, N>::of(op, tiles);
    const Sink<T> dx = tiles.sink<T>(0);
    const Sink<T> dresidual = tiles.sink<T>(1);
    for_each_group<N, Rows::kSize>(tiles, tiles.input(0), [=] __device__(Rows at) {
      const auto above = upstream.complete(at, upstream.start(at));
      const Floats<N> gain = look_up<N>(gains + at.column);
      if (dresidual) dresidual.template write<N>(at, above);
      dx.template write<N>(at, [&](int row) {
        Floats<N> gradient = above(row);
        for (int i = 0; i < N; ++i) gradient[i] *= gain[i];
        return gradient;
      });
    });
  }

  static void sum_gradient(const BatchNorm& op, const Tiles& tiles, Workspace& workspace,
                           Tiled<float> gains, Tiled<float> offsets, Tiled<float> slopes) {
    const auto count = static_cast<double>(tiles.input(0).rows());
    const auto upstream = Upstream<T, N>::of(op, tiles);
    const Source<T> x = tiles.source<T>(1);
    const auto scale = tiles.in<T>(2);
    const auto saved = tiles.in(3);
    const Tiled<T> dscale = tiles.out<T>(1);
    const Tiled<T> dshift = tiles.out<T>(2);
    const Sink<T> dresidual = tiles.sink<T>(3);
    const int channels = x.channels;
    const ThroughActivation<T, N, kActivates> through(op, tiles);
    sum_columns<2, N>(
        tiles, workspace,
        [=] __device__(int column, Lane rows, ColumnSums<2, N>& sums) {
          const Floats<N> mean = look_up<N>(saved + column);
          const auto before = through.at(column);
          rows.template in_groups<SummedRows>(column, [&](SummedRows at) {
            const auto started = upstream.start(at);
            auto values = x.template start<N>(at);
            const auto above_of = upstream.complete(at, started);
            x.template complete<N>(at, values);
            if (dresidual) dresidual.template write<N>(at, above_of);
            at.for_each([&](int row) {
              const Floats<N> value = values[row].floats();
              const Floats<N> above = before(above_of(row), value);
              for (int i = 0; i < N; ++i) {
                sums[0][i] += above[i];
                sums[1][i] += above[i] * (value[i] - mean[i]);
              }
            });
          });
        },
        [=] __device__(int c, std::array<double, 2> sums) {
          const float inverse = saved[channels + c];
          const ChannelGradients channel(sums[0], sums[1], count, inverse);
          dscale[c] = T(channel.dscale);
          dshift[c] = T(channel.dshift);
          offsets[c] = channel.offset;
          slopes[c] = channel.slope;
          gains[c] = static_cast<float>(scale[c]) * inverse;
        });
  }

  static void write_gradient(const BatchNorm& op, const Tiles& tiles, Tiled<float> gains,
                             Tiled<float> offsets, Tiled<float> slopes) {
    const Source<T> x = tiles.source<T>(1);
    const auto saved = tiles.in(3);
    const Sink<T> dx = tiles.sink<T>(0);
    const Sink<T> dresidual = tiles.sink<T>(3);
    const ThroughActivation<T, N, kActivates> through(op, tiles);
    // The residual's gradient holds the same, in one tile.
    const auto upstream =
        dresidual ? Upstream<T, N>{dresidual.read_back(x.channels)} : Upstream<T, N>::of(op, tiles);
    for_each_group<N, Rows::kSize>(tiles, tiles.input(0), [=] __device__(Rows at) {
      const auto started = upstream.start(at);
      auto values = x.template start<N>(at);
      const auto above_of = upstream.complete(at, started);
      x.template complete<N>(at, values);
      const Floats<N> mean = look_up<N>(saved + at.column);
      const auto before = through.at(at.column);
      const Floats<N> offset = look_up<N>(offsets + at.column);
      const Floats<N> slope = look_up<N>(slopes + at.column);
      const Floats<N> gain = look_up<N>(gains + at.column);
      dx.template write<N>(at, [&](int row) {
        const Floats<N> value = values[row].floats();
        Floats<N> gradient = before(above_of(row), value);
        for (int i = 0; i < N; ++i)
          gradient[i] =
              batch_norm_gradient(gradient[i], value[i] - mean[i], offset[i], slope[i], gain[i]);
        return gradient;
      });
    });
  }
};

template <class T, int N>
using AnyPass = Passes<T, N>;

}  // namespace

void add_batch_norm(KernelTable& table) { table.add(by_first_input<BatchNorm, AnyPass>); }

}  // namespace isotrain::cuda
