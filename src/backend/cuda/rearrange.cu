#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/rearrange.h"

namespace isotrain::cuda {

namespace {

/// Finds the elements of a view's result that come from one of its source.
class InverseView {
 public:
  InverseView() = default;
  explicit InverseView(const StridedView& view) : offset_(view.offset) {
    std::array<int, kMostAxes> steps{};
    for (int i = view.count - 1, step = 1; i >= 0; step *= view.axes.at(i--).size)
      steps.at(i) = step;
    for (int i = 0; i < view.count; ++i) {
      const auto [size, stride] = view.axes.at(i);
      if (stride == 0) {
        repeats_.axes.at(repeats_.count++) = {size, steps.at(i)};
        copies_ *= size;
      } else {
        axes_.at(count_++) = {size, stride, steps.at(i)};
      }
    }
    std::ranges::sort(axes_, std::greater(), &Axis::stride);
  }

  /// In their order.
  template <class Visit>
  __device__ void for_each_copy(int place, Visit visit) const {
    int rest = place - offset_;
    int first = 0;
    for (int i = 0; i < count_ && rest > 0; ++i) {
      const int index = std::min(rest / axes_[i].stride, axes_[i].size - 1);
      rest -= index * axes_[i].stride;
      first += index * axes_[i].step;
    }
    for (int copy = 0; rest == 0 && copy < copies_; ++copy) visit(first + repeats_.source(copy));
  }

 private:
  struct Axis {
    int size = 1, stride = 0, step = 0;
  };

  int offset_ = 0;
  int count_ = 0;
  int copies_ = 1;
  std::array<Axis, kMostAxes> axes_{};
  StridedView repeats_;  ///< a view of the result
};

template <class T, int N>
struct CopyView {
  static void run(const Rearrange& op, const Tiles& tiles) {
    const int64_t samples = tiles.input(0).n;
    const int read = narrow_count(tiles.input(0).elements()) / static_cast<int>(samples);
    const int written = narrow_count(tiles.output(0).elements()) / static_cast<int>(samples);
    const auto from = tiles.in<T>(0);
    const Tiled<T> to = tiles.out<T>(0);
    if (!op.is_gradient) {
      const StridedView view = op.view;
      return for_each_pack<N>(tiles, {.n = samples, .c = written},
                              [=] __device__(int sample, int at) {
                                put_pack(to + (sample * written + at),
                                         fetch_pack<N>(from + (sample * read + view.source(at))));
                              });
    }
    const InverseView inverse(op.view);
    for_each_pack<N>(tiles, {.n = samples, .c = written}, [=] __device__(int sample, int at) {
      Floats<N> sum{};
      inverse.for_each_copy(at, [&](int copy) {
        const Floats<N> term = load<N>(from + (sample * read + copy));
        for (int i = 0; i < N; ++i) sum[i] += term[i];
      });
      store<N>(to + (sample * written + at), [&](int i) { return sum[i]; });
    });
  }
};

/// It moves whole packs where the view keeps them together.
void copy_view(const Rearrange& op, const Call& call) {
  const Shape& x = (op.is_gradient ? call.tiles.outputs : call.tiles.inputs)[0];
  dispatch<CopyView>(flat(op.view.run(x.sample_elements()), x.type), op, Tiles(call));
}

template <class T, int N>
struct SumViews {
  struct Term {
    Tiled<const T> dy;
    int length = 0;  ///< of a sample
    InverseView view;
  };

  static void run(const SumOfViews& op, const Tiles& tiles) {
    const Shape& shape = tiles.output(0);
    const int count = tiles.inputs();
    std::array<Term, kMostSummedViews> terms{};
    for (int i = 0; i < count; ++i) {
      terms.at(i) = {tiles.in<T>(i),
                     narrow_count(tiles.input(i).elements()) / static_cast<int>(shape.n),
                     InverseView(op.views[i])};
    }
    const auto length = static_cast<int>(shape.sample_elements());
    const Tiled<T> to = tiles.out<T>(0);
    for_each_pack<N>(tiles, {.n = shape.n, .c = length}, [=] __device__(int sample, int at) {
      Floats<N> sum{};
      for (int k = 0; k < count; ++k) {
        terms[k].view.for_each_copy(at, [&](int copy) {
          const Floats<N> term = load<N>(terms[k].dy + (sample * terms[k].length + copy));
          for (int i = 0; i < N; ++i) sum[i] = rounded_to<T>(sum[i] + term[i]);
        });
      }
      store<N>(to + (sample * length + at), [&](int i) { return sum[i]; });
    });
  }
};

void sum_of_views(const SumOfViews& op, const Call& call) {
  const Shape& sum = call.tiles.outputs[0];
  int64_t run = sum.sample_elements();
  for (const StridedView& view : op.views) run = view.run(run);
  dispatch<SumViews>(flat(run, sum.type), op, Tiles(call));
}

template <class T, int N>
struct Repeat {
  static void run(const RepeatWeight& op, const Tiles& tiles) {
    const Shape& copies = op.is_gradient ? tiles.input(0) : tiles.output(0);
    const auto samples = static_cast<int>(copies.n);
    const int length = narrow_count(copies.elements()) / samples;
    const bool is_gradient = op.is_gradient;
    const auto from = tiles.in<T>(0);
    const Tiled<T> to = tiles.out<T>(0);
    for_each_pack<N>(tiles, flat(length), [=] __device__(int /*row*/, int at) {
      Floats<N> sum = is_gradient ? Floats<N>{} : load<N>(from + at);
      for (int sample = 0; is_gradient && sample < samples; ++sample) {
        const Floats<N> term = load<N>(from + (sample * length + at));
        for (int i = 0; i < N; ++i) sum[i] += term[i];
      }
      for (int sample = 0; sample < (is_gradient ? 1 : samples); ++sample)
        store<N>(to + (sample * length + at), [&](int i) { return sum[i]; });
    });
  }
};

}  // namespace

void add_rearrange(KernelTable& table) {
  table.add(copy_view);
  table.add(sum_of_views);
  table.add(by_first_input<RepeatWeight, Repeat>);
}

}  // namespace isotrain::cuda
