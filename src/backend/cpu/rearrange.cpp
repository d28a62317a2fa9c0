#include "ir/ops/rearrange.h"

#include <algorithm>

#include "backend/cpu/kernels.h"

namespace isotrain::cpu {
namespace {

void copy_view(const Rearrange& op, const Call& call) {
  const Shape& x = (op.is_gradient ? call.tiles.outputs : call.tiles.inputs)[0];
  const int64_t source = x.elements() / x.n;
  const int64_t result =
      (op.is_gradient ? call.tiles.inputs : call.tiles.outputs)[0].elements() / x.n;
  const int64_t run = op.view.axes.at(op.view.count - 1).size;
  const int64_t stride = op.view.axes.at(op.view.count - 1).stride;
  const float* from = call.in(0);
  float* to = call.out(0);
  if (op.is_gradient) std::fill_n(to, x.elements(), 0.0F);
  for (int64_t first = 0; first < x.n * result; first += run) {
    const int64_t place =
        first / result * source + op.view.source(static_cast<int>(first % result));
    if (op.is_gradient) {
      for (int64_t i = 0; i < run; ++i) to[place + i * stride] += from[first + i];
    } else {
      for (int64_t i = 0; i < run; ++i) to[first + i] = from[place + i * stride];
    }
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
  table.add(repeat);
}

}  // namespace isotrain::cpu
