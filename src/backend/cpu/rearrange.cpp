#include "ir/ops/rearrange.h"

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/strided.h"
#include "base/numerics/rounding.h"

namespace isotrain::cpu {
namespace {

/// Adds the `elements` of a view's gradient to one sample's.
void add_through(const StridedView& view, const float* dy, int64_t elements, float* dx) {
  const int64_t stride = view.last().stride;
  for_each_run(view, 0, elements, [=](int64_t element, int64_t place, int64_t length) {
    if (stride == 1) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) dx[place + i] += dy[element + i];
    } else {
      for (int64_t i = 0; i < length; ++i) dx[place + i * stride] += dy[element + i];
    }
  });
}

/// A sample at a time, which then stays in cache.
void sum_views(std::span<const StridedView> views, const Call& call) {
  const Shape& shape = call.tiles.outputs[0];
  for (auto [sample, end] = call.at.part.of(shape.n); sample < end; ++sample) {
    const std::span dx(call.out(0) + sample * shape.sample_elements(), shape.sample_elements());
    std::ranges::fill(dx, 0.0F);
    for (int i = 0; i < count_of(views); ++i) {
      const int64_t elements = call.tiles.inputs[i].elements() / shape.n;
      if (i > 1) round_to(call.stored, dx);
      add_through(views[i], call.in(i) + sample * elements, elements, dx.data());
    }
  }
}

void sum_of_views(const SumOfViews& op, const Call& call) { sum_views(op.views, call); }

void copy_view(const Rearrange& op, const Call& call) {
  if (op.is_gradient) return sum_views({&op.view, 1}, call);
  const Shape& x = call.tiles.inputs[0];
  const int64_t result = call.tiles.outputs[0].elements() / x.n;
  for (auto [first, end] = call.at.part.of(x.n * result, 16); first < end;) {
    const int64_t within = first % result;
    const int64_t length = std::min(result - within, end - first);
    read_view(op.view, call.in(0) + first / result * x.sample_elements(), within, within + length,
              call.out(0) + first);
    first += length;
  }
}

void repeat(const RepeatWeight& op, const Call& call) {
  const int64_t length = (op.is_gradient ? call.tiles.outputs : call.tiles.inputs)[0].elements();
  const int64_t samples = (op.is_gradient ? call.tiles.inputs : call.tiles.outputs)[0].n;
  float* to = call.out(0);
  if (op.is_gradient) std::fill_n(to, length, 0.0F);
  for (int64_t first = 0; first < samples * length; first += length) {
    if (op.is_gradient) {
      std::transform(to, to + length, call.in(0) + first, to, std::plus());
    } else {
      std::copy_n(call.in(0), length, to + first);
    }
  }
}

}  // namespace

void add_rearrange(KernelTable& table) {
  table.add(copy_view);
  table.add(sum_of_views);
  table.add(repeat);
}

}  // namespace isotrain::cpu
