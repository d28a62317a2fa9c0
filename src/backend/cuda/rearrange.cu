#include "backend/cuda/kernels.h"
#include "backend/cuda/long_sums.cuh"
#include "backend/cuda/strided.h"

namespace isotrain::cuda {

namespace {

/// Where the copies of an element lie. Negative if there are none.
struct PlacesOfCopies {
  __device__ auto operator()(int sample, int at) const {
    const int first = inverse.first_copy(at);
    return [this, first, start = sample * length](int copy) {
      return first < 0 ? -1 : start + first + repeats.source(copy);
    };
  }

  InverseView inverse;
  ForwardView repeats;
  int length;  ///< of a sample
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
      const ForwardView view(op.view);
      return for_each_pack<N>(tiles, {.n = samples, .c = written},
                              [=] __device__(int sample, int at) {
                                put_pack(to + (sample * written + at),
                                         fetch_pack<N>(from + (sample * read + view.source(at))));
                              });
    }
    const StridedView repeats = repeats_of(op.view);
    int copies = 1;
    for (const StridedView::Axis& axis : repeats.axes) copies *= axis.size;
    add_up<N>(tiles, {.n = samples, .c = written}, copies, 1, from, to,
              PlacesOfCopies{InverseView(op.view), ForwardView(repeats), read});
  }
};

/// It moves whole packs where the view keeps them together.
void copy_view(const Rearrange& op, const Call& call) {
  const Shape& x = (op.is_gradient ? call.tiles.outputs : call.tiles.inputs)[0];
  dispatch<CopyView>(flat(op.view.run(x.sample_elements()), x.type), op, Tiles(call));
}

/// A view of every other element, as a rotary embedding has, with the elements between them. Any
/// other view is left as it is.
StridedView in_pairs(StridedView view) {
  if (view.last().stride != 2) return view;
  view.offset -= view.offset % 2;
  view.axes.at(view.count - 1) = {2 * view.last().size, 1};
  return view;
}

template <class T, int N>
struct SumViews {
  struct Term {
    Tiled<const T> dy;
    int length = 0;  ///< of a sample
    InverseView view;
    int parity = -1;  ///< of the elements that it has, if the view is `in_pairs`
  };

  __device__ static Floats<N> read(const Term& term, int first, int copy) {
    if (N == 1 || term.parity < 0) return load<N>(term.dy + (first + copy));
    const auto halves = load<(N + 1) / 2>(term.dy + (first + copy / 2));
    Floats<N> values;
    for (int i = 0; i < N; ++i) values[i] = i % 2 == term.parity ? halves[i / 2] : -0.0F;
    return values;
  }

  static void run(const SumOfViews& op, const Tiles& tiles) {
    const Shape& shape = tiles.output(0);
    const int count = tiles.inputs();
    std::array<Term, kMostSummedViews> terms{};
    for (int i = 0; i < count; ++i) {
      const StridedView& view = op.views[i];
      const bool pairs = N > 1 && view.last().stride == 2;
      terms.at(i) = {tiles.in<T>(i),
                     narrow_count(tiles.input(i).elements()) / static_cast<int>(shape.n),
                     InverseView(pairs ? in_pairs(view) : view), pairs ? view.offset % 2 : -1};
    }
    const auto length = static_cast<int>(shape.sample_elements());
    const Tiled<T> to = tiles.out<T>(0);
    for_each_pack<N>(tiles, {.n = shape.n, .c = length}, [=] __device__(int sample, int at) {
      Floats<N> sum{};
      for (int k = 0; k < count; ++k) {
        const int copy = terms[k].view.first_copy(at);
        if (copy < 0) continue;
        const Floats<N> term = read(terms[k], sample * terms[k].length, copy);
        for (int i = 0; i < N; ++i) sum[i] = rounded_to<T>(sum[i] + term[i]);
      }
      store<N>(to + (sample * length + at), [&](int i) { return sum[i]; });
    });
  }
};

void sum_of_views(const SumOfViews& op, const Call& call) {
  const Shape& sum = call.tiles.outputs[0];
  int64_t run = sum.sample_elements();
  for (const StridedView& view : op.views) run = in_pairs(view).run(run);
  dispatch<SumViews>(flat(run, sum.type), op, Tiles(call));
}

template <class T, int N>
struct Repeat {
  static void run(const RepeatWeight& op, const Tiles& tiles) {
    const Shape& copies = op.is_gradient ? tiles.input(0) : tiles.output(0);
    const auto samples = static_cast<int>(copies.n);
    const int length = narrow_count(copies.elements()) / samples;
    const auto from = tiles.in<T>(0);
    const Tiled<T> to = tiles.out<T>(0);
    if (op.is_gradient)
      return add_up<N>(tiles, flat(length), samples, 1, from, to, RowsOfSample{samples, length});
    for_each_pack<N>(tiles, {.n = samples, .c = length}, [=] __device__(int sample, int at) {
      put_pack(to + (sample * length + at), fetch_pack<N>(from + at));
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
