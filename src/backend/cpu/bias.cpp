#define HWY_TARGET_INCLUDE "backend/cpu/bias.cpp"
#include "ir/ops/bias.h"

#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/several-inl.h"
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
  for (auto [row, end] = call.at.part.of(shape.rows()); row < end; ++row) {
    for_each_vector(shape.c, [&, own = row](int64_t column, int64_t count) {
      const int64_t at = own * shape.c + column;
      prefetch(y + at + kFloatsAhead);
      store(y + at, value(Place{own, at, column, count}), count);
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
  ColumnSums<1> sums(call, workspace, kColumnLanes);
  const auto terms = [x = call.in(0)](const Place& place) {
    return Terms<1>{{load(x + place.at, place.count)}};
  };
  if (sums.add_all(terms)) sums.round_into(0, call.out(0));
}

/// Stores `finish(place, formula(x + bias))` for some rows and columns of output 0.
template <class Formula, class Finish>
HWY_FLATTEN void map_shifted(const Call& call, const float* x, const float* bias,
                             std::pair<int64_t, int64_t> rows, const Columns& columns,
                             Formula formula, Finish finish) {
  float* y = call.out(0);
  for (int64_t row = rows.first; row < rows.second; ++row) {
    const auto place = [&](int64_t i, int64_t n) {
      return Place{row, row * columns.pitch + columns.first + i, columns.first + i, n};
    };
    map_row(
        columns.count, [&](int64_t i, int64_t n) { return load_shifted(x, bias, place(i, n)); },
        formula,
        [&](int64_t i, int64_t n, Vector<> value) {
          prefetch(y + place(i, n).at + kFloatsAhead);
          store(y + place(i, n).at, finish(place(i, n), value), n);
        });
  }
}

void gelu_forward(const Gelu& op, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  map_shifted(
      call, call.in(0), op.has_bias ? call.in(1) : nullptr, call.at.part.of(shape.rows()),
      {shape, {}}, [](auto x) { return gelu(x); },
      [](const Place& /*place*/, Vector<> y) { return y; });
}

void gelu_gradient(const GeluGradient& op, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const auto write = [&](std::pair<int64_t, int64_t> rows, const Columns& columns) {
    map_shifted(
        call, call.in(1), op.has_bias ? call.in(2) : nullptr, rows, columns,
        [](auto x) { return gelu_slope(x); },
        [dy = call.in(0)](const Place& place, Vector<> slope) {
          return load_shifted(dy, nullptr, place) * slope;
        });
  };
  if (!op.has_bias) return write(call.at.part.of(shape.rows()), {shape, {}});
  Workspace workspace(op, call);
  ColumnSums<1> sums(call, workspace);
  const bool has_sums = sums.add_all(
      [dx = call.out(0)](const Place& place) {
        return Terms<1>{{load(dx + place.at, place.count)}};
      },
      [&](int64_t first) {
        write({first, std::min(first + ColumnSums<1>::kBlockRows, shape.rows())}, sums.columns());
      });
  if (has_sums) sums.round_into(0, call.out(1));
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
