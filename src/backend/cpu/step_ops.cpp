#define HWY_TARGET_INCLUDE "backend/cpu/step_ops.cpp"
#include "ir/optim/step_ops.h"

#include <hwy/foreach_target.h>

#include <cstring>

#include "backend/common/formulas.h"
#include "backend/common/update_operands.h"
#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/vector-inl.h"
#include "base/numerics/fixed_point.h"
#include "base/numerics/pages.h"
#include "ir/ops/batch_norm.h"
#include "ir/step_control.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

using PageValues = std::array<float, kPageElements>;

/// Asks for a later page. The processor does not by itself, with so much work on each.
HWY_INLINE void look_ahead(const uint64_t* page) {
  constexpr int64_t kPagesAhead = 8;
  constexpr int64_t kSumsOfLine = 8;
  for (int64_t i = 0; i < kPageElements; i += kSumsOfLine)
    prefetch(page + kPagesAhead * kPageElements + i);
}

/// The gradient of one page, from the sums in input 0.
PageValues gradient_page(const Call& call, int64_t page) {
  PageValues gradient;
  const int64_t first = page * kPageElements;
  if (call.tiles.inputs[0].type == DType::F32) {
    std::copy_n(call.in(0) + first, kPageElements, gradient.begin());
    return gradient;
  }
  const uint64_t* sums = call.in<uint64_t>(0) + first;
  look_ahead(sums);
  uint64_t large = 0;
  for (int64_t i = 0; i < kPageElements; ++i) {
    gradient[i] = small_from_fixed(sums[i]);
    large |= beyond_small(sums[i]);
  }
  for (int64_t i = 0; large != 0 && i < kPageElements; ++i) gradient[i] = gradient_of(sums[i]);
  return gradient;
}

int64_t pages_in(const Call& call) { return call.tiles.inputs[0].elements() / kPageElements; }

void clear(const Clear& /*op*/, const Call& call) {
  std::memset(call.out(0), 0, call.tiles.outputs[0].bytes());
}

void add_as_floats(const Deposit& into, const float* tile, int64_t elements, float* sums) {
  uint32_t largest_bits = 0;
  for (int64_t i = 0; i < elements; ++i) {
    const float gradient = tile[i] * into.unscale;
    largest_bits = std::max(largest_bits, magnitude_bits(gradient));
    add_to_sum(sums[i], gradient);
  }
  into.faults->check(std::bit_cast<float>(largest_bits), into.limit);
}

void accumulate_grad(const AccumulateGrad& op, const Call& call) {
  const int terms = count_of(op.terms);
  for (int i = 0; i < terms; ++i) {
    const Deposit into(call.out<uint64_t>(i), call.out<Faults>(terms) + op.terms[i].parameter,
                       *call.in<StepControl>(terms), op.terms[i].uses, call.at.shares_sums);
    const int64_t elements = call.tiles.inputs[i].elements();
    call.tiles.outputs[i].type == DType::F32
        ? add_as_floats(into, call.in(i), elements, call.out(i))
        : deposit(into, 0, call.in(i), elements);
  }
}

template <class Sum>
void add_sums(const Call& call) {
  const Sum* terms = call.in<Sum>(0);
  std::transform(terms, terms + call.tiles.inputs[0].elements(), call.out<Sum>(0), call.out<Sum>(0),
                 std::plus());
}

void accumulate(const Accumulate& /*op*/, const Call& call) {
  call.tiles.inputs[0].type == DType::F32 ? add_sums<float>(call) : add_sums<uint64_t>(call);
}

void accumulate_stats(const AccumulateStats& op, const Call& call) {
  const auto weight = static_cast<double>(op.samples);
  for (int term = 0; term < call.inputs(); ++term) {
    uint32_t largest_bits = 0;
    for (int64_t i = 0; i < call.tiles.inputs[term].elements(); ++i) {
      largest_bits = std::max(largest_bits, magnitude_bits(call.in(term)[i]));
      call.out<WideSum>(term)[i].add(weight * call.in(term)[i]);
    }
    call.out<Faults>(call.inputs())[op.parameters[term]].check(std::bit_cast<float>(largest_bits),
                                                               op.limit());
  }
}

void accumulate_metrics(const AccumulateMetrics& /*op*/, const Call& call) {
  StepTotals& totals = *call.out<StepTotals>(0);
  for (int64_t sample = 0; sample < call.tiles.inputs[0].n; ++sample) {
    totals.loss.add(call.in(0)[2 * sample]);
    totals.correct += is_among_first(call.in(0)[2 * sample + 1], 1) ? 1 : 0;
    totals.correct_top5 += is_among_first(call.in(0)[2 * sample + 1], 5) ? 1 : 0;
    ++totals.samples;
  }
}

HWY_FLATTEN void measure_gradient(const MeasureGradient& /*op*/, const Call& call) {
  StepTotals& totals = *call.out<StepTotals>(0);
  for (int64_t page = 0; page < pages_in(call); ++page) {
    const PageTag tag = call.in<PageTag>(1)[page];
    if (tag.counted == 0) continue;
    const PageValues gradient = gradient_page(call, page);
    totals.squared_norm.add(page_squared_norm(gradient.data()));
    totals.gradient_digest += page_digest(gradient.data(), tag.id);
  }
}

void check_step(const CheckOverflowAndClip& op, const Call& call) {
  const std::span faults(call.in<Faults>(0), call.tiles.inputs[0].n);
  check_overflow_and_clip(op.rule, std::ranges::any_of(faults, &Faults::any),
                          *call.in<StepTotals>(1), *call.out<OptimizerClock>(0));
}

void measure_layers(const MeasureLayers& op, const Call& call) {
  for (int64_t page = 0; page < pages_in(call); ++page) {
    const PageTag tag = call.in<PageTag>(1)[page];
    if (tag.counted == 0) continue;
    call.out<LayerSums>(0)[tag.parameter].pick(op.which).add(
        page_squared_norm(gradient_page(call, page).data()));
  }
}

template <class Rule, size_t kState>
struct UpdateKernel {
  static void run(const Update& op, const Call& call) {
    const UpdateOperands<kState> on(op.rule, call);
    if (on.clock->skip != 0) return;
    const float clip = on.clip_factor();
    const StateArrays<float, kState> state = on.state;
    for (int64_t page = 0; page < pages_in(call); ++page) {
      const PageValues gradient = gradient_page(call, page);
      const Rule rule(on.settings(page));
#pragma omp simd
      for (int64_t i = 0; i < kPageElements; ++i)
        state.apply(rule, gradient[i] * clip, page * kPageElements + i);
    }
  }

  static void run(const MeasureUpdate& op, const Call& call) {
    if constexpr (MeasuresItsUpdate<Rule>) {
      const MeasureUpdateOperands<kState> on(op.rule, call);
      const float clip = on.clip_factor();
      for (int64_t page = 0; on.clock->skip == 0 && page < pages_in(call); ++page) {
        if (on.tags[page].counted == 0) continue;
        PageValues values = gradient_page(call, page);
        const DirectionOf<Rule> direction{Rule(on.settings(page))};
        for (int64_t i = 0; i < kPageElements; ++i)
          values[i] = on.state.apply(direction, values[i] * clip, page * kPageElements + i);
        call.out<LayerSums>(0)[on.tags[page].parameter].second.add(
            page_squared_norm(values.data()));
      }
    }
  }
};

HWY_FLATTEN void measure_update(const MeasureUpdate& op, const Call& call) {
  dispatch_optimizer<UpdateKernel>(op.rule, op, call);
}

HWY_FLATTEN void update(const Update& op, const Call& call) {
  dispatch_optimizer<UpdateKernel>(op.rule, op, call);
}

void move_statistics(const MoveStatistics& op, const Call& call) {
  if (call.in<OptimizerClock>(2)->skip != 0) return;
  const auto samples = static_cast<double>(call.in<StepControl>(1)->samples);
  float* running = call.out(0);
  for (int64_t i = 0; i < call.tiles.outputs[0].elements(); ++i) {
    running[i] = moved_statistic(running[i], call.in<WideSum>(0)[i].value() / samples, op.momentum);
  }
}

void move_average(const MoveAverage& op, const Call& call) {
  const OptimizerClock clock = *call.in<OptimizerClock>(1);
  float* average = call.out(0);
  std::transform(average, average + call.tiles.outputs[0].elements(), call.in(0), average,
                 [&, gain = op.gain()](float old, float value) {
                   return MoveAverage::moved(old, value, gain, clock);
                 });
}

void swap_arrays(const Swap& /*op*/, const Call& call) {
  std::swap_ranges(call.out(0), call.out(0) + call.tiles.outputs[0].elements(), call.out(1));
}

HWY_FLATTEN void digest(const Digest& /*op*/, const Call& call) {
  for (int64_t page = 0; page < pages_in(call); ++page) {
    const PageTag tag = call.in<PageTag>(1)[page];
    if (tag.counted == 0) continue;
    *call.out<uint64_t>(0) += page_digest(call.in(0) + page * kPageElements, tag.id);
  }
}

}  // namespace

void add_step_ops(KernelTable& table) {
  table.add(clear);
  table.add(accumulate_grad);
  table.add(accumulate);
  table.add(accumulate_stats);
  table.add(accumulate_metrics);
  table.add(measure_gradient);
  table.add(check_step);
  table.add(measure_layers);
  table.add(measure_update);
  table.add(update);
  table.add(move_statistics);
  table.add(move_average);
  table.add(swap_arrays);
  table.add(digest);
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
