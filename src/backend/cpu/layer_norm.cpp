#define HWY_TARGET_INCLUDE "backend/cpu/layer_norm.cpp"
#include "ir/ops/layer_norm.h"

#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

template <class Term>
HWY_INLINE float row_mean(int64_t width, Term term) {
  return row_sum(width, term) / static_cast<float>(width);
}

HWY_FLATTEN void forward(const LayerNorm& op, const Call& call) {
  const int64_t width = call.tiles.inputs[0].c;
  const float* scale = call.in(1);
  const float* shift = call.in(2);
  for (auto [row, end] = call.at.part.of(call.tiles.inputs[0].rows()); row < end; ++row) {
    const float* x = call.in(0) + row * width;
    float* y = call.out(0) + row * width;
    const float mean = row_mean(width, [&](int64_t i, int64_t n) {
      prefetch(x + i + 2 * width);
      prefetch(y + i + 2 * width);
      return load(x + i, n);
    });
    const float variance = row_mean(width, [&](int64_t i, int64_t n) {
      const Vector<> centred = load(x + i, n) - mean;
      return centred * centred;
    });
    const auto inverse = static_cast<float>(inverse_deviation(variance, op.epsilon));
    for_each_vector(width, [&](int64_t i, int64_t n) {
      const Vector<> normal = standardize(load(x + i, n), mean, inverse);
      store(y + i, normal * load(scale + i, n) + load(shift + i, n), n);
    });
    call.out(1)[2 * row] = mean;
    call.out(1)[2 * row + 1] = inverse;
  }
}

HWY_FLATTEN void input_gradient(const Call& call, int64_t row) {
  const int64_t width = call.tiles.inputs[0].c;
  const float* dy = call.in(0) + row * width;
  const float* x = call.in(1) + row * width;
  const float* scale = call.in(2);
  const float centre = call.in(3)[2 * row];
  const float inverse = call.in(3)[2 * row + 1];
  float* dx = call.out(0) + row * width;
  const auto scaled = [&](int64_t i, int64_t n) { return load(dy + i, n) * load(scale + i, n); };
  const auto normal = [&](int64_t i, int64_t n) {
    return standardize(load(x + i, n), centre, inverse);
  };
  const float mean = row_mean(width, scaled);
  const float slope = row_mean(width, [&](int64_t i, int64_t n) {
    prefetch(dy + i + 2 * width);
    prefetch(x + i + 2 * width);
    return scaled(i, n) * normal(i, n);
  });
  for_each_vector(width, [&](int64_t i, int64_t n) {
    prefetch(dx + i + 2 * width);
    store(dx + i, layer_norm_gradient(scaled(i, n), normal(i, n), mean, slope, inverse), n);
  });
}

void gradient(const LayerNormGradient& op, const Call& call) {
  const int64_t rows = call.tiles.inputs[0].rows();
  Workspace workspace(op, call);
  ColumnSums<2> sums(call, workspace);
  // Parts that divide the columns of the sums divide each block's rows of dx.
  const KernelPart of_block = sums.of_rows().count > 1 ? KernelPart() : call.at.part;
  const bool has_sums = sums.add_all(
      [dy = call.in(0), x = call.in(1), saved = call.in(3)](const Place& place) {
        const Vector<> above = load(dy + place.at, place.count);
        const Vector<> normal = standardize(load(x + place.at, place.count), saved[2 * place.row],
                                            saved[2 * place.row + 1]);
        return Terms<2>{{above * normal, above}};
      },
      [&](int64_t first) {
        for (auto [row, end] = of_block.of(std::min(ColumnSums<2>::kBlockRows, rows - first));
             row < end; ++row)
          input_gradient(call, first + row);
      });
  if (!has_sums) return;
  sums.round_into(0, call.out(1));
  sums.round_into(1, call.out(2));
}

}  // namespace

void add_layer_norm(KernelTable& table) {
  table.add(forward);
  table.add(gradient);
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
