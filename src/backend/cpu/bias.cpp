#define HWY_TARGET_INCLUDE "backend/cpu/bias.cpp"
#include "ir/ops/bias.h"

#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/sums-inl.h"
#include "ir/ops/gelu.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// Far enough ahead that a line has come from memory when its turn comes.
constexpr int64_t kFloatsAhead = 512;

/// Stores `value(Place)` for each vector of output 0.
template <class Value>
HWY_FLATTEN void write_rows(const Call& call, Value value) {
  const Shape shape = call.tiles.outputs[0];
  float* y = call.out(0);
  for (int64_t row = 0; row < shape.rows(); ++row) {
    for_each_vector(shape.c, [&](int64_t column, int64_t count) {
      const int64_t at = row * shape.c + column;
      prefetch(y + at + kFloatsAhead);
      store(y + at, value(Place{row, at, column, count}), count);
    });
  }
}

HWY_INLINE Vector<> load_shifted(const float* x, const float* bias, const Place& place) {
  prefetch(x + place.at + kFloatsAhead);
  const Vector<> value = load(x + place.at, place.count);
  return bias != nullptr ? value + load(bias + place.column, place.count) : value;
}

void bias(const Bias& /*op*/, const Call& call) {
  const float* residual = call.inputs() == 3 ? call.in(2) : nullptr;
  write_rows(call, [residual, x = call.in(0), shift = call.in(1)](const Place& place) {
    const Vector<> value = load_shifted(x, shift, place);
    return residual != nullptr ? value + load(residual + place.at, place.count) : value;
  });
}

void sum_rows(const SumRows& op, const Call& call) {
  Workspace workspace(op, call);
  ColumnSums<1> sums(call.tiles.inputs[0], workspace, kColumnLanes);
  sums.add_all(
      [x = call.in(0)](const Place& place) { return Terms<1>{{load(x + place.at, place.count)}}; });
  sums.round_into(0, call.out(0));
}

void gelu_forward(const Gelu& op, const Call& call) {
  write_rows(call, [x = call.in(0), shift = op.has_bias ? call.in(1) : nullptr](
                       const Place& place) { return gelu(load_shifted(x, shift, place)); });
}

void gelu_gradient(const GeluGradient& op, const Call& call) {
  const auto gradient = [dy = call.in(0), x = call.in(1),
                         shift = op.has_bias ? call.in(2) : nullptr](const Place& place) {
    return load_shifted(dy, nullptr, place) * gelu_slope(load_shifted(x, shift, place));
  };
  if (!op.has_bias) return write_rows(call, gradient);
  Workspace workspace(op, call);
  ColumnSums<1> sums(call.tiles.inputs[0], workspace);
  sums.add_all([gradient, dx = call.out(0)](const Place& place) {
    const Vector<> value = gradient(place);
    store(dx + place.at, value, place.count);
    return Terms<1>{{value}};
  });
  sums.round_into(0, call.out(1));
}

}  // namespace

void add_bias(KernelTable& table) {
  table.add(bias);
  table.add(sum_rows);
  table.add(gelu_forward);
  table.add(gelu_gradient);
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
