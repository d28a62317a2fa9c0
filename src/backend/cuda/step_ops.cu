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

template <int N, class Sum>
__device__ Floats<N> load_gradient(const Sum* sums) {
  const Pack<Sum, N> pack = fetch_pack<N>(sums);
  Floats<N> values;
  for (int i = 0; i < N; ++i) values[i] = gradient_of(pack.values[i]);
  return values;
}

/// A pack of the weights, and one of each tensor of the optimizer's state.
template <size_t kState, int N>
struct StatePacks {
  template <class Float>
  __device__ StatePacks(const StateArrays<Float, kState>& state, int64_t at) {
    for (size_t i = 0; i <= kState; ++i) packs[i] = load<N>(state.arrays[i] + at);
  }

  template <class Function>
  __device__ auto apply(const Function& function, float gradient, int element) {
    StateArrays<float, kState> own;
    for (size_t i = 0; i <= kState; ++i) own.arrays[i] = packs[i].data();
    return own.apply(function, gradient, element);
  }

  std::array<Floats<N>, 1 + kState> packs;
};

/// What `measure_pages` reads: fp32 values or fixed-point sums, as they are.
template <class Sum>
struct StoredValues {
  __device__ bool are_void() const { return false; }
  __device__ StoredValues of_page(int64_t /*page*/) const { return *this; }
  __device__ Floats<2> operator()(int64_t at) const { return load_gradient<2>(sums + at); }

  const Sum* sums;
};

/// Or the direction that a rule would take.
template <class Sum, class Rule, size_t kState>
struct Directions {
  struct OfPage {
    __device__ Floats<2> operator()(int64_t at) const {
      const Floats<2> gradient = load_gradient<2>(sums + at);
      StatePacks<kState, 2> own(state, at);
      return {own.apply(direction, gradient[0] * clip, 0),
              own.apply(direction, gradient[1] * clip, 1)};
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

/// Where the squared norms of pages go: to one sum, to the sum of each page's layer, or nowhere.
struct NormSums {
  /// Null if there is none.
  __device__ WideSum* of(const PageTag& tag) const {
    return layers != nullptr ? &layers[tag.parameter].pick(which) : whole;
  }

  WideSum* whole = nullptr;
  LayerSums* layers = nullptr;
  uint32_t which = 0;
};

/// What one of a page's four threads adds to its squared norm and to its digest.
struct PageShare {
  std::array<double, 2> lanes{};
  Word terms = 0;
};

template <class Values>
__device__ PageShare share_of_page(const Values& values, int64_t page, int lane) {
  PageShare share;
  const auto pair_at = values.of_page(page);
  std::array<Floats<2>, kPageElements / kNormLanes> pairs;
  ISOTRAIN_UNROLL
  for (int pair = 0; pair < kPageElements / kNormLanes; ++pair)
    pairs[pair] = pair_at(page * kPageElements + pair * kNormLanes + 2 * lane);
  ISOTRAIN_UNROLL
  for (int pair = 0; pair < kPageElements / kNormLanes; ++pair) {
    const int at = pair * kNormLanes + 2 * lane;
    for (int k = 0; const float value : pairs[pair]) {
      share.lanes[k] += static_cast<double>(value) * value;
      share.terms += digest_term(value, at + k++);
    }
  }
  return share;
}

/// Adds the counted pages of `values` to a digest, if that is given, and to their norms. Four
/// threads share a page. Each has two of the lanes that its norm has on the host, so that offload
/// changes no bit.
template <class Values>
void measure_pages(const Call& call, Values values, const PageTag* tags, uint64_t* digest,
                   NormSums norms) {
  constexpr int kPagesPerWarp = 16;
  const int64_t pages = call.tiles.inputs[0].elements() / kPageElements;

  for_each_row(
      call.at.stream, ceil_div(pages, kPagesPerWarp), [=] __device__(int64_t row, Warp warp) {
        constexpr int kSharers = SharedWideSum::kSharers;
        static_assert(2 * kSharers == kNormLanes);
        const int lane = warp.lane % kSharers;
        // Most warps have pages of only one layer, and so touch its sum only once.
        WideSum* const usual = norms.of(tags[row * kPagesPerWarp]);
        SharedWideSum running(warp);
        uint64_t digests = 0;
        for (int turn = warp.lane / kSharers; turn < kPagesPerWarp; turn += kWarpSize / kSharers) {
          const int64_t page = row * kPagesPerWarp + turn;
          const bool counted = page < pages && tags[page].counted != 0 && !values.are_void();
          auto [lanes, terms] = counted ? share_of_page(values, page, lane) : PageShare{};
          // The tree of `join_lanes`.
          for (double& each : lanes) each += Warp::exchange(each, 2);
          double squares = lanes[0] + lanes[1];
          squares += Warp::exchange(squares, 1);
          terms += Warp::exchange(terms, 2);
          terms += Warp::exchange(terms, 1);
          if (!counted) continue;
          if (lane == 0) digests += finish_digest(terms, tags[page].id);
          if (WideSum* const sum = norms.of(tags[page]); sum == usual) {
            running.add(squares);
          } else {
            SharedWideSum own(warp);
            own.add(squares);
            own.add_to(sum);
          }
        }
        if (digest != nullptr) add_atomically(warp, digest, digests);
        if (usual != nullptr) running.add_all_to(usual);
      });
}

void digest(const Digest& /*op*/, const Call& call) {
  measure_pages(call, StoredValues<float>{call.in(0)}, call.in<PageTag>(1), call.out<uint64_t>(0),
                {});
}

/// The ops whose input 0 is gradient sums.
template <class Sum>
struct OverSums {
  static void run(const Accumulate& /*op*/, const Call& call) {
    const Sum* terms = call.in<Sum>(0);
    Sum* sums = call.out<Sum>(0);
    for_each(call.at.stream, call.tiles.inputs[0].elements(), [=] __device__(int64_t i) {
      put(sums + i, static_cast<Sum>(fetch(sums + i) + fetch(terms + i)));
    });
  }

  static void run(const MeasureGradient& /*op*/, const Call& call) {
    auto* totals = call.out<StepTotals>(0);
    measure_pages(call, StoredValues<Sum>{call.in<Sum>(0)}, call.in<PageTag>(1),
                  &totals->gradient_digest, {.whole = &totals->squared_norm});
  }

  static void run(const MeasureLayers& op, const Call& call) {
    measure_pages(call, StoredValues<Sum>{call.in<Sum>(0)}, call.in<PageTag>(1), nullptr,
                  {.layers = call.out<LayerSums>(0), .which = op.which});
  }
};

/// The weights as the model's kernels read them, unless those are the masters.
struct RoundedWeights {
  template <int N>
  __device__ void write(int64_t at, const Floats<N>& weights) const {
    const auto each = [&](int i) { return weights[i]; };
    if (type == DType::BF16) store<N>(static_cast<Bf16*>(values) + at, each);
    if (type == DType::F16) store<N>(static_cast<Fp16*>(values) + at, each);
  }

  void* values = nullptr;
  DType type = DType::F32;
};

template <class Rule, size_t kState>
struct UpdateKernel {
  /// A warp takes a page at a time, and hashes and rounds it while it is in registers.
  template <class Sum>
  static void run(const Update& op, const Call& call, const Sum* sums) {
    constexpr int kPack = kPageElements / kWarpSize;
    constexpr int kPagesPerWarp = 8;
    constexpr int kDigest = kState + 1;
    const UpdateOperands<kState> on(op.rule, call);
    auto* digest = call.outputs() > kDigest ? call.out<uint64_t>(kDigest) : nullptr;
    RoundedWeights rounded;
    if (call.outputs() > kDigest + 1)
      rounded = {call.out(kDigest + 1), call.tiles.outputs.back().type};
    const int64_t pages = call.tiles.inputs[0].elements() / kPageElements;
    for_each_row(
        call.at.stream, ceil_div(pages, kPagesPerWarp), [=] __device__(int64_t row, Warp warp) {
          Word digests = 0;
          for (int64_t page = row * kPagesPerWarp;
               page < std::min(pages, (row + 1) * kPagesPerWarp); ++page) {
            const int64_t at = page * kPageElements + warp.lane * kPack;
            StatePacks<kState, kPack> own(on.state, at);
            if (on.clock->skip == 0) {
              const Floats<kPack> gradient = load_gradient<kPack>(sums + at);
              const Rule rule(on.settings(page));
              for (int i = 0; i < kPack; ++i) own.apply(rule, gradient[i] * on.clip_factor(), i);
              for (size_t k = 0; k <= kState; ++k)
                store<kPack>(on.state.arrays[k] + at, [&](int i) { return own.packs[k][i]; });
            }
            rounded.write<kPack>(at, own.packs[0]);
            Word terms = 0;
            for (int i = 0; i < kPack; ++i)
              terms += digest_term(own.packs[0][i], warp.lane * kPack + i);
            terms = Warp::sum(terms);
            if (on.tags[page].counted != 0) digests += finish_digest(terms, on.tags[page].id);
          }
          if (digest != nullptr && warp.leads()) add_atomically(digest, digests);
        });
  }

  template <class Sum>
  static void run(const MeasureUpdate& op, const Call& call, const Sum* sums) {
    if constexpr (MeasuresItsUpdate<Rule>) {
      const Directions<Sum, Rule, kState> directions{sums, {op.rule, call}};
      measure_pages(call, directions, directions.on.tags, nullptr,
                    {.layers = call.out<LayerSums>(0), .which = 1});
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

void move_statistics(const MoveStatistics& op, const Call& call) {
  const auto* sums = call.in<WideSum>(0);
  const auto* control = call.in<StepControl>(1);
  const auto* clock = call.in<OptimizerClock>(2);
  float* running = call.out(0);
  const double momentum = op.momentum;
  for_each(call.at.stream, call.tiles.outputs[0].elements(), [=] __device__(int64_t i) {
    if (clock->skip == 0)
      running[i] = moved_statistic(
          running[i], sums[i].value() / static_cast<double>(control->samples), momentum);
  });
}

void move_average(const MoveAverage& op, const Call& call) {
  const float gain = op.gain();
  const float* values = call.in(0);
  const auto* clock = call.in<OptimizerClock>(1);
  float* average = call.out(0);
  for_each(call.at.stream, call.tiles.outputs[0].elements() / 4, [=] __device__(int64_t pack) {
    const Floats<4> old = load<4>(average + 4 * pack);
    const Floats<4> value = load<4>(values + 4 * pack);
    store<4>(average + 4 * pack,
             [&](int i) { return MoveAverage::moved(old[i], value[i], gain, *clock); });
  });
}

void swap_arrays(const Swap& /*op*/, const Call& call) {
  float* first = call.out(0);
  float* second = call.out(1);
  for_each(call.at.stream, call.tiles.outputs[0].elements() / 4, [=] __device__(int64_t pack) {
    const Pack<float, 4> kept = fetch_pack<4>(first + 4 * pack);
    put_pack(first + 4 * pack, fetch_pack<4>(second + 4 * pack));
    put_pack(second + 4 * pack, kept);
  });
}

}  // namespace

void add_step_ops(KernelTable& table) {
  table.add(clear);
  table.add(by_sum_type<Accumulate, OverSums>);
  table.add(by_sum_type<MeasureGradient, OverSums>);
  table.add(check_step);
  table.add(by_sum_type<MeasureLayers, OverSums>);
  table.add(by_sum_type<MeasureUpdate, ByOptimizer>);
  table.add(by_sum_type<Update, ByOptimizer>);
  table.add(move_statistics);
  table.add(move_average);
  table.add(swap_arrays);
  table.add(digest);
}

}  // namespace isotrain::cuda
