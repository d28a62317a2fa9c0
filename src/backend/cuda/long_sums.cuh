#pragma once

#include "backend/cuda/loops.cuh"

namespace isotrain::cuda {

/// As `terms` below: each sample has so many rows, which are added.
struct RowsOfSample {
  __device__ auto operator()(int sample, int at) const {
    return [this, sample, at](int row) { return (sample * rows + row) * width + at; };
  }

  int rows, width;
};

/// Each pack of the result, whose `shape` has a row for each sample, is `count` terms' sum over
/// `divisor`. `terms(sample, at)` gives a function from a term's number to its place in `from`, and
/// that is negative if there are no terms.
///
/// In fp32 one thread adds them in their order, as the CPU does. In 16 bits, 16 threads share them.
template <int N, class T, class Terms>
void add_up(const Where& where, const Shape& shape, int count, float divisor, Tiled<const T> from,
            Tiled<T> to, Terms terms) {
  using Some = Group<4, 1>;
  const int lanes = sizeof(T) == 2 && count >= 32 ? 16 : 1;
  const Divisor side_by_side(kWarpSize / lanes);
  const int packs = narrow_count(shape.elements()) / N;
  const Divisor in_sample(shape.c / N);
  for_each_row(
      where, ceil_div(packs, side_by_side.value()), [=] __device__(int64_t row, Warp warp) {
        const auto [lane, within] = side_by_side.divide(warp.lane);
        const int pack = static_cast<int>(row) * side_by_side.value() + within;
        const auto [sample, at] = in_sample.divide(std::min(pack, packs - 1));
        const auto place_of = terms(sample, at * N);
        const int own = pack < packs && place_of(0) >= 0 ? count : 0;
        Floats<N> sum{};
        for (int first = lane; first < own; first += Some::kSize * lanes) {
          HeldGroup<T, N, Some> held;
          const Some some{0, 0, lanes == 1 ? own - first : (own - first + 15) / 16};
          some.for_each(
              [&](int k) { held[k] = Held<T, N>::from(from + place_of(first + k * lanes)); });
          some.for_each([&](int k) {
            const Floats<N> term = held[k].floats();
            for (int i = 0; i < N; ++i) sum[i] += term[i];
          });
        }
        Warp::sum_across(sum, side_by_side.value());
        if (pack < packs && lane == 0)
          store<N>(to + pack * N, [&](int i) { return divisor == 1 ? sum[i] : sum[i] / divisor; });
      });
}

}  // namespace isotrain::cuda
