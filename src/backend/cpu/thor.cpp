#define HWY_TARGET_INCLUDE "backend/cpu/thor.cpp"
#include "ir/optim/thor.h"

#include <hwy/foreach_target.h>

#include <algorithm>

#include "backend/common/cholesky.h"
#include "backend/cpu/patches.h"
#include "backend/cpu/single_thread.h"
#include "backend/cpu/vectors/kernels-inl.h"
#include "ir/scratch/conv.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// Adds the diagonal blocks of m' m to consecutive matrices.
void add_products(const Matrix& m, int64_t rows, int64_t length, float* matrices, std::byte* room) {
  for (int64_t first = 0; first < length; first += kFactorWidth, matrices += kFactorElements) {
    const int64_t width = FactorLayout::width(first, length);
    const Matrix columns{m.data + first, m.stride};
    multiply({{width, width, rows}, columns.transpose(), columns, {matrices, kFactorWidth}, true},
             room);
  }
}

void factors(const Factors& op, const Call& call) {
  const Shape& y = call.tiles.inputs[0];
  const FactorLayout layout = op.layout(call.tiles);
  const Patches patches(op.window, call.tiles.inputs[1], y);
  const std::span all(call.out(0), layout.shape().elements());
  const std::span of_outputs = all.subspan(layout.of_inputs * kFactorElements);
  std::ranges::fill(all, 0.0F);
  Workspace workspace(op, call);
  auto* unfolded = workspace.take<float>(
      op.window.pointwise() ? 0 : std::min(y.rows(), kPatchesAtOnce) * layout.depth);
  std::byte* room = workspace.rest();
  for (int64_t begin = 0; begin < y.rows(); begin += kPatchesAtOnce) {
    const int64_t rows = std::min(kPatchesAtOnce, y.rows() - begin);
    add_products(patches.unfold(call.in(1), begin, rows, unfolded), rows, layout.depth, all.data(),
                 room);
  }
  add_products({call.in(0), y.c}, y.rows(), y.c, of_outputs.data(), room);
  for (const bool outputs : {false, true}) {
    const float scale = Factors::scale(*call.in<StepControl>(2), static_cast<double>(y.h * y.w),
                                       outputs, op.mean_loss);
    for (float& value : outputs ? of_outputs : all.first(all.size() - of_outputs.size()))
      value *= scale;
  }
}

float entry(const Call& call, int64_t index) {
  return call.tiles.inputs[0].type == DType::F32 ? call.in(0)[index]
                                                 : gradient_of(call.in<uint64_t>(0)[index]);
}

int64_t matrices_in(const Call& call) { return call.tiles.inputs[0].elements() / kFactorElements; }

void measure_traces(const MeasureTraces& /*op*/, const Call& call) {
  for (int64_t matrix = 0; matrix < matrices_in(call); ++matrix) {
    const PageTag tag = call.in<PageTag>(1)[matrix * kPagesPerFactor];
    WideSum& trace = call.out<LayerSums>(0)[tag.parameter].pick(tag.id);
    for (int64_t i = 0; tag.counted != 0 && i < kFactorWidth; ++i)
      trace.add(entry(call, matrix * kFactorElements + i * (kFactorWidth + 1)));
  }
}

void select_refreshes(const SelectRefreshes& op, const Call& call) {
  if (call.in<OptimizerClock>(2)->skip != 0) return;
  for (int64_t i = 0; i < call.tiles.inputs[0].n; ++i) {
    call.out<LayerCurvature>(0)[i].check(call.in<LayerSums>(0)[i], *call.in<StepControl>(1),
                                         op.may_stop);
  }
}

HWY_FLATTEN void invert(const Invert& op, const Call& call) {
  if (call.in<OptimizerClock>(4)->skip != 0) return;
  auto* room = Workspace(op, call).take<double>(2 * kFactorElements);
  for (int64_t matrix = 0; matrix < matrices_in(call); ++matrix) {
    const LayerCurvature& layer =
        call.in<LayerCurvature>(2)[call.in<PageTag>(1)[matrix * kPagesPerFactor].parameter];
    if (layer.refreshes == 0) continue;
    const StepControl& control = *call.in<StepControl>(3);
    const double lift = std::sqrt(control.damping / layer.positions);
    const int64_t first = matrix * kFactorElements;
    if (call.tiles.inputs[0].type == DType::F32) {
      invert_damped(call.in(0) + first, control.sum_scale, lift, room, call.out(0) + first,
                    SingleThread());
    } else {
      invert_damped(call.in<uint64_t>(0) + first, control.sum_scale, lift, room,
                    call.out(0) + first, SingleThread());
    }
  }
}

void sums_to_float(const SumsToFloat& /*op*/, const Call& call) {
  for (int64_t i = 0; i < call.tiles.outputs[0].elements(); ++i) call.out(0)[i] = entry(call, i);
}

void precondition(const Precondition& op, const Call& call) {
  const FactorLayout layout(call.tiles.outputs[0]);
  const int64_t depth = layout.depth;
  float* gradient = call.out(0);
  Workspace workspace(op, call);
  auto* half_done = workspace.take<float>(layout.outputs * depth);
  std::byte* room = workspace.rest();
  const float* inverse = call.in(0);
  for (int64_t first = 0; first < depth; first += kFactorWidth, inverse += kFactorElements) {
    const int64_t width = FactorLayout::width(first, depth);
    multiply({{layout.outputs, width, width},
              {gradient + first, depth},
              {inverse, kFactorWidth},
              {half_done + first, depth}},
             room);
  }
  for (int64_t first = 0; first < layout.outputs;
       first += kFactorWidth, inverse += kFactorElements) {
    const int64_t width = FactorLayout::width(first, layout.outputs);
    multiply({{width, depth, width},
              {inverse, kFactorWidth},
              {half_done + first * depth, depth},
              {gradient + first * depth, depth}},
             room);
  }
  const float share = 1 / static_cast<float>(op.positions);
  for (int64_t i = 0; i < layout.outputs * depth; ++i) gradient[i] *= share;
}

}  // namespace

void add_thor(KernelTable& table) {
  table.add(factors);
  table.add(measure_traces);
  table.add(select_refreshes);
  table.add(invert);
  table.add(sums_to_float);
  table.add(precondition);
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
