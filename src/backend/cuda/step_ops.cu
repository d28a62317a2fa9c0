#include "backend/common/formulas.h"
#include "backend/common/update_operands.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "backend/cuda/sums.cuh"
#include "base/numerics/pages.h"
#include "ir/optim/step_ops.h"

namespace isotrain::cuda {

namespace {

void clear(const Clear& /*op*/, const Call& call) {
  clear_bytes(call.out(0), call.tiles.outputs[0].bytes(), call.at.stream);
}

template <class T, int N>
struct AccumulateGradKernel {
  static void run(const AccumulateGrad& op, const Call& call) {
    call.tiles.outputs[0].type == DType::F32 ? into(op, call, call.out<float>(0))
                                             : into(op, call, call.out<uint64_t>(0));
  }

  template <class Sum>
  static void into(const AccumulateGrad& op, const Call& call, Sum* sums) {
    const int uses = op.uses;
    const T* tile = call.in<T>(0);
    const auto* control = call.in<StepControl>(1);
    auto* faults = call.out<Faults>(1);
    for_each(call.at.stream, call.tiles.inputs[0].elements() / N, [=] __device__(int64_t pack) {
      const float unscale = 1 / control->loss_scale;
      const double limit = AccumulateGrad::limit(*control, uses);
      const Floats<N> scaled = load<N>(tile + pack * N);
      Pack<Sum, N> sum = reinterpret_cast<Pack<Sum, N>*>(sums)[pack];
      for (int i = 0; i < N; ++i) {
        add_to_sum(sum.values[i], scaled[i] * unscale);
        faults->check(scaled[i] * unscale, limit);  // all threads that write, write the same
      }
      reinterpret_cast<Pack<Sum, N>*>(sums)[pack] = sum;
    });
  }
};

void accumulate_grad(const AccumulateGrad& op, const Call& call) {
  dispatch<AccumulateGradKernel>(as_one_row(call.tiles.inputs[0]), op, call);
}

void accumulate_stats(const AccumulateStats& op, const Call& call) {
  const auto weight = static_cast<double>(op.samples);
  const double limit = op.limit();
  const float* observed = call.in(0);
  auto* sums = call.out<WideSum>(0);
  auto* faults = call.out<Faults>(1);
  for_each(call.at.stream, call.tiles.inputs[0].elements(), [=] __device__(int64_t i) {
    sums[i].add(weight * observed[i]);
    faults->check(observed[i], limit);
  });
}

void accumulate_metrics(const AccumulateMetrics& /*op*/, const Call& call) {
  const int64_t samples = call.tiles.inputs[0].n;
  const float* scores = call.in(0);
  auto* totals = call.out<StepTotals>(0);
  for_each_row(call.at.stream, 1, [=] __device__(int64_t /*row*/, Warp warp) {
    WideSum loss;
    Word correct = 0;
    Word top5 = 0;
    for (int64_t sample = warp.lane; sample < samples; sample += kWarpSize) {
      loss.add(scores[2 * sample]);
      correct += is_among_first(scores[2 * sample + 1], 1) ? 1 : 0;
      top5 += is_among_first(scores[2 * sample + 1], 5) ? 1 : 0;
    }
    add_atomically(warp, &totals->loss, loss);
    add_atomically(warp, &totals->correct, correct);
    add_atomically(warp, &totals->correct_top5, top5);
    if (warp.lane == 0) totals->samples += samples;
  });
}

/// What `measure_pages` reads: fp32 values or fixed-point sums, as they are.
template <class Sum>
struct StoredValues {
  __device__ bool are_void() const { return false; }
  __device__ StoredValues of_page(int64_t /*page*/) const { return *this; }
  __device__ float operator()(int64_t element) const { return gradient_of(sums[element]); }

  const Sum* sums;
};

/// Or the direction that a rule would take.
template <class Sum, class Rule, size_t kState>
struct Directions {
  struct OfPage {
    __device__ float operator()(int64_t element) const {
      return state.apply(direction, gradient_of(sums[element]) * clip, element);
    }

    const Sum* sums;
    StateArrays<const float, kState> state;
    DirectionOf<Rule> direction;
    float clip;
  };

  __device__ bool are_void() const { return on.clock->skip != 0; }
  __device__ OfPage of_page(int64_t page) const {
    return {sums, on.state, {Rule(on.settings(page))}, on.clip_factor()};
  }

  const Sum* sums;
  MeasureUpdateOperands<kState> on;
};

/// Adds the counted pages of `values` to a digest, to a squared norm, and to their layers'
/// sums, where those are given. Eight
/// threads share a page, as its norm's lanes do on the host, so that offload changes no bit.
template <class Values>
void measure_pages(const Call& call, Values values, const PageTag* tags, uint64_t* digest,
                   WideSum* squared_norm, LayerSums* layers = nullptr, uint32_t which = 0) {
  constexpr int kPagesPerWarp = 32;
  const int64_t pages = call.tiles.inputs[0].elements() / kPageElements;

  for_each_row(
      call.at.stream, ceil_div(pages, kPagesPerWarp), [=] __device__(int64_t row, Warp warp) {
        const int lane = warp.lane % kNormLanes;
        WideSum norms;
        uint64_t digests = 0;
        for (int turn = warp.lane / kNormLanes; turn < kPagesPerWarp;
             turn += kWarpSize / kNormLanes) {
          const int64_t page = row * kPagesPerWarp + turn;
          const bool counted = page < pages && tags[page].counted != 0 && !values.are_void();
          const auto element = values.of_page(counted ? page : 0);
          double squares = 0;
          Word terms = 0;
          for (int i = lane; counted && i < kPageElements; i += kNormLanes) {
            const float value = element(page * kPageElements + i);
            squares += static_cast<double>(value) * value;
            terms += digest_term(value, i);
          }
          for (const int distance : std::array{4, 1, 2}) {  // the tree of `join_lanes`
            squares += Warp::exchange(squares, distance);
            terms += Warp::exchange(terms, distance);
          }
          if (!counted || lane != 0) continue;
          if (layers != nullptr) {
            WideSum own;
            own.add(squares);
            add_atomically(&layers[tags[page].parameter].pick(which), own);
          }
          norms.add(squares);
          digests += finish_digest(terms, tags[page].id);
        }
        if (digest != nullptr) add_atomically(warp, digest, digests);
        if (squared_norm != nullptr) add_atomically(warp, squared_norm, norms);
      });
}

void digest(const Digest& /*op*/, const Call& call) {
  measure_pages(call, StoredValues<float>{call.in(0)}, call.in<PageTag>(1), call.out<uint64_t>(0),
                nullptr);
}

/// The ops whose input 0 is gradient sums.
template <class Sum>
struct OverSums {
  static void run(const Accumulate& /*op*/, const Call& call) {
    const Sum* terms = call.in<Sum>(0);
    Sum* sums = call.out<Sum>(0);
    for_each(call.at.stream, call.tiles.inputs[0].elements(),
             [=] __device__(int64_t i) { sums[i] += terms[i]; });
  }

  static void run(const MeasureGradient& /*op*/, const Call& call) {
    auto* totals = call.out<StepTotals>(0);
    measure_pages(call, StoredValues<Sum>{call.in<Sum>(0)}, call.in<PageTag>(1),
                  &totals->gradient_digest, &totals->squared_norm);
  }

  static void run(const MeasureLayers& op, const Call& call) {
    measure_pages(call, StoredValues<Sum>{call.in<Sum>(0)}, call.in<PageTag>(1), nullptr, nullptr,
                  call.out<LayerSums>(0), op.which);
  }
};

template <class Rule, size_t kState>
struct UpdateKernel {
  template <class Sum>
  static void run(const Update& op, const Call& call, const Sum* sums) {
    const UpdateOperands<kState> on(op.rule, call);
    for_each_row(call.at.stream, call.tiles.inputs[0].elements() / kPageElements,
                 [=] __device__(int64_t page, Warp warp) {
                   if (on.clock->skip != 0) return;
                   const float clip = on.clip_factor();
                   const Rule rule(on.settings(page));
                   for (int64_t i = page * kPageElements + warp.lane;
                        i < (page + 1) * kPageElements; i += kWarpSize)
                     on.state.apply(rule, gradient_of(sums[i]) * clip, i);
                 });
  }

  template <class Sum>
  static void run(const MeasureUpdate& op, const Call& call, const Sum* sums) {
    if constexpr (MeasuresItsUpdate<Rule>) {
      const Directions<Sum, Rule, kState> directions{sums, {op.rule, call}};
      measure_pages(call, directions, directions.on.tags, nullptr, nullptr, call.out<LayerSums>(0),
                    1);
    }
  }
};

template <class Sum>
struct ByOptimizer {
  template <class OptimizerOp>
  static void run(const OptimizerOp& op, const Call& call) {
    dispatch_optimizer<UpdateKernel>(op.rule, op, call, call.in<Sum>(0));
  }
};

void check_step(const CheckOverflowAndClip& op, const Call& call) {
  const UpdateRule rule = op.rule;
  const int64_t parameters = call.tiles.inputs[0].n;
  const auto* faults = call.in<Faults>(0);
  const auto* totals = call.in<StepTotals>(1);
  auto* clock = call.out<OptimizerClock>(0);
  for_each_row(call.at.stream, 1, [=] __device__(int64_t /*row*/, Warp warp) {
    int faulty = 0;
    for (int64_t i = warp.lane; i < parameters; i += kWarpSize) faulty += faults[i].any() ? 1 : 0;
    faulty = Warp::sum(faulty);
    if (warp.lane == 0) check_overflow_and_clip(rule, faulty > 0, *totals, *clock);
  });
}

void move_statistics(const MoveStatistics& /*op*/, const Call& call) {
  const auto* sums = call.in<WideSum>(0);
  const auto* control = call.in<StepControl>(1);
  const auto* clock = call.in<OptimizerClock>(2);
  float* running = call.out(0);
  for_each(call.at.stream, call.tiles.outputs[0].elements(), [=] __device__(int64_t i) {
    if (clock->skip == 0)
      running[i] =
          moved_statistic(running[i], sums[i].value() / static_cast<double>(control->samples));
  });
}

}  // namespace

void add_step_ops(KernelTable& table) {
  table.add(clear);
  table.add(accumulate_grad);
  table.add(by_sum_type<Accumulate, OverSums>);
  table.add(accumulate_stats);
  table.add(accumulate_metrics);
  table.add(by_sum_type<MeasureGradient, OverSums>);
  table.add(check_step);
  table.add(by_sum_type<MeasureLayers, OverSums>);
  table.add(by_sum_type<MeasureUpdate, ByOptimizer>);
  table.add(by_sum_type<Update, ByOptimizer>);
  table.add(move_statistics);
  table.add(digest);
}

}  // namespace isotrain::cuda
