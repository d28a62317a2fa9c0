#include "backend/common/dropout_mask.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"

namespace isotrain::cuda {

namespace {

template <class T>
struct Masking {
  static void run(const Dropout& op, const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const int64_t length = shape.elements() / shape.n;
    const DropoutMask mask(op);
    const T* x = call.in<T>(0);
    const auto* positions = call.in<std::int32_t>(1);
    const auto* control = call.in<StepControl>(2);
    const T* residual = call.inputs() == 4 ? call.in<T>(3) : nullptr;
    T* y = call.out<T>(0);
    const Shape groups{.n = shape.n, .c = ceil_div(length, DropoutMask::kGroup)};
    for_each_pack<1>(call.at.stream, groups, [=] __device__(int64_t sample, int64_t group) {
      const auto factors = mask.factors(*control, positions[sample], group);
      for (int i = 0; i < DropoutMask::kGroup && group * DropoutMask::kGroup + i < length; ++i) {
        const int64_t at = sample * length + group * DropoutMask::kGroup + i;
        y[at] = T(static_cast<float>(x[at]) * factors[i] +
                  (residual != nullptr ? static_cast<float>(residual[at]) : 0));
      }
    });
  }
};

void dropout(const Dropout& op, const Call& call) {
  dispatch_type<Masking>(call.tiles.inputs[0].type, op, call);
}

}  // namespace

void add_dropout(KernelTable& table) { table.add(dropout); }

}  // namespace isotrain::cuda
