#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/sums.cuh"
#include "ir/optim/step_ops.h"

// Tiles on their way into exact sums. A thread takes its elements of all grains, so that it reads
// and writes each sum once.

namespace isotrain::cuda {

namespace {

/// Several tensors in one launch, each with blocks of its own.
template <class T, class Sum>
struct Tensors {
  struct Tensor {
    const T* tiles;
    int64_t grain_stride;
    Sum* sums;
    Faults* faults;
    int elements;
    unsigned first_block;
    int uses;
  };

  /// Output `tensors` has the faults.
  Tensors(const Tiles& tiles, int tensors, int elements_in_block)
      : count(tensors), grains(static_cast<int>(tiles.grains)) {
    for (int i = 0; i < count; ++i) {
      const Tiled<const T> input = tiles.in<T>(i);
      const int elements = narrow_count(tiles.input(i).elements());
      all.at(i) = {input.first,
                   input.grain_stride,
                   tiles.out<Sum>(i).first,
                   tiles.out<Faults>(count).first,
                   elements,
                   blocks,
                   1};
      blocks += static_cast<unsigned>(ceil_div(elements, elements_in_block));
    }
  }

  __device__ Tensor own() const {
    int i = count - 1;
    while (all[i].first_block > blockIdx.x) --i;
    return all[i];
  }

  std::array<Tensor, kMostAccumulated> all{};
  int count, grains;
  unsigned blocks = 0;
};

template <int N, class Tensor>
__device__ void deposit(const Tensor& tensor, int at, int grains, const StepControl& control) {
  const float unscale = control.unscale();
  const double limit = AccumulateGrad::limit(control, tensor.uses);
  auto sums = fetch_pack<N>(tensor.sums + at);
  using Grains = Group<4, 1>;
  for (int first = 0; first < grains; first += Grains::kSize) {
    const Grains some{first, at, grains - first};
    const auto terms = fetch_group<N>(tensor.tiles + (first * tensor.grain_stride + at),
                                      tensor.grain_stride, some);
    some.for_each([&](int grain) {
      uint32_t largest_bits = 0;
      for (int i = 0; const float scaled : terms[grain].floats()) {
        add_to_sum(sums.values[i++], scaled * unscale);
        largest_bits = std::max(largest_bits, magnitude_bits(scaled * unscale));
      }
      // All threads that write, write the same.
      tensor.faults->check(std::bit_cast<float>(largest_bits), limit);
    });
  }
  put_pack(tensor.sums + at, sums);
}

template <class T>
struct Gradients {
  static void run(const AccumulateGrad& op, const Tiles& tiles) {
    tiles.output(0).type == DType::F32 ? into<float>(op, tiles) : into<uint64_t>(op, tiles);
  }

  template <class Sum>
  static void into(const AccumulateGrad& op, const Tiles& tiles) {
    constexpr int kPack = 16 / sizeof(T);
    Tensors<T, Sum> tensors(tiles, count_of(op.terms), kThreads * kPack);
    for (int i = 0; i < tensors.count; ++i) {
      tensors.all.at(i).faults += op.terms[i].parameter;
      tensors.all.at(i).uses = op.terms[i].uses;
    }
    const StepControl* control = tiles.in<StepControl>(tensors.count).first;
    for_each(tiles.stream, int64_t{tensors.blocks} * kThreads, [=] __device__(int64_t /*thread*/) {
      const auto tensor = tensors.own();
      auto at =
          static_cast<int>((blockIdx.x - tensor.first_block) * kThreads + threadIdx.x) * kPack;
      if (at + kPack <= tensor.elements)
        return deposit<kPack>(tensor, at, tensors.grains, *control);
      for (; at < tensor.elements; ++at) deposit<1>(tensor, at, tensors.grains, *control);
    });
  }
};

void accumulate_grad(const AccumulateGrad& op, const Call& call) {
  dispatch_type<Gradients>(call.tiles.inputs[0].type, op, Tiles(call));
}

void accumulate_stats(const AccumulateStats& op, const Call& call) {
  const auto weight = static_cast<double>(op.samples);
  const double limit = op.limit();
  Tensors<float, WideSum> tensors(Tiles(call), call.inputs(), kThreads / WideSum::kWords);
  for (int i = 0; i < tensors.count; ++i) tensors.all.at(i).faults += op.parameters[i];
  // A thread takes one word of a sum.
  for_each(call.at.stream, int64_t{tensors.blocks} * kThreads, [=] __device__(int64_t /*thread*/) {
    const auto tensor = tensors.own();
    const auto own = static_cast<int>((blockIdx.x - tensor.first_block) * kThreads + threadIdx.x);
    const int at = own / WideSum::kWords;
    if (at >= tensor.elements) return;
    Word* const word = reinterpret_cast<Word*>(tensor.sums) + own;
    Word sum = *word;
    using Grains = Group<8, 1>;
    for (int first = 0; first < tensors.grains; first += Grains::kSize) {
      const Grains some{first, at, tensors.grains - first};
      Floats<Grains::kSize> observed;
      some.for_each(
          [&](int i) { observed[i] = tensor.tiles[(first + i) * tensor.grain_stride + at]; });
      some.for_each([&](int i) {
        sum += WideSum::addition_to(own % WideSum::kWords, weight * observed[i]);
        tensor.faults->check(observed[i], limit);
      });
    }
    *word = sum;
  });
}

void accumulate_metrics(const AccumulateMetrics& /*op*/, const Call& call) {
  const Tiles tiles(call);
  const int64_t samples = tiles.input(0).n;
  const auto scores = tiles.in(0);
  auto* totals = call.out<StepTotals>(0);
  for_each_row(tiles, 1, [=] __device__(int64_t /*row*/, Warp warp) {
    WideSum loss;
    Word correct = 0;
    Word top5 = 0;
    warp.for_each(samples, [&](int64_t sample) {
      loss.add(scores[2 * sample]);
      correct += is_among_first(scores[2 * sample + 1], 1) ? 1 : 0;
      top5 += is_among_first(scores[2 * sample + 1], 5) ? 1 : 0;
    });
    add_atomically(warp, &totals->loss, loss);
    add_atomically(warp, &totals->correct, correct);
    add_atomically(warp, &totals->correct_top5, top5);
    if (warp.leads()) add_atomically(&totals->samples, samples);
  });
}

}  // namespace

void add_accumulate(KernelTable& table) {
  table.add(accumulate_grad);
  table.add(accumulate_stats);
  table.add(accumulate_metrics);
}

}  // namespace isotrain::cuda
