#define HWY_TARGET_INCLUDE "backend/cpu/kernels.cpp"
#include "backend/cpu/kernels.h"

#include <hwy/foreach_target.h>

#include <cstdlib>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/vector-inl.h"
#include "base/clock.h"
#include "base/errors.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

void add_vector_kernels(KernelTable& table) {
  for (const auto add :
       {add_attention, add_batch_norm, add_bias, add_conv, add_grouped_conv, add_layer_norm,
        add_matmul, add_orthogonalize, add_pool, add_step_ops, add_thor})
    add(table);
}

/// The best of several trials. More chains than ISOTRAIN_UNROLL unrolls would be kept in memory.
double measure_peak() {
  constexpr int kChains = std::min(kRegisters * 3 / 4, 16);
  constexpr int kPasses = 1 << 19;
  double best = 0;
  for (int trial = 0; trial < 40; ++trial) {
    const Stopwatch watch;
    Vector<> sums[kChains];
    for (int i = 0; i < kChains; ++i) sums[i] = splat(static_cast<float>(i));
    for (int pass = 0; pass < kPasses; ++pass) {
      ISOTRAIN_UNROLL
      for (Vector<>& sum : sums) sum = fused(sum, 0.5F, 0.5F);
    }
    Vector<> total = zeros();
    for (const Vector<>& sum : sums) total = total + sum;
    [[maybe_unused]] const volatile float kept = hn::GetLane(total);
    best = std::max(best, 2.0 * kLanes * kChains * kPasses / watch.seconds());
  }
  return best;
}

const char* target_name() {
  if (HWY_ARCH_X86 == 0) return "neon";
  return HWY_TARGET == HWY_AVX2 ? "avx2" : "avx512";
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace isotrain::cpu {

HWY_EXPORT(add_vector_kernels);
HWY_EXPORT(target_name);
HWY_EXPORT(measure_peak);

const std::string& instruction_set() {
  static const std::string kChosen = [] {
    const char* variable = std::getenv("ISOTRAIN_MAX_ISA");
    const std::string_view widest = variable == nullptr ? "" : variable;
    if (!widest.empty() && widest != "avx2" && widest != "avx512")
      refuse("ISOTRAIN_MAX_ISA is '{}'; set it to avx2 or avx512, or unset it", widest);
#if HWY_ARCH_X86
    if (widest == "avx2") hwy::DisableTargets(HWY_AVX3);
#endif
    return HWY_DYNAMIC_DISPATCH(target_name)();
  }();
  return kChosen;
}

double peak_flops() {
  instruction_set();
  return HWY_DYNAMIC_DISPATCH(measure_peak)();
}

KernelTable kernel_table() {
  instruction_set();
  KernelTable table;
  HWY_DYNAMIC_DISPATCH(add_vector_kernels)(table);
  for (const auto add : {add_dropout, add_elementwise, add_loss, add_mix, add_gather, add_map,
                         add_reduce, add_uniform, add_rearrange, add_tokens})
    add(table);
  return table;
}

}  // namespace isotrain::cpu
#endif
