#include <utility>

#include "backend/common/curves.h"
#include "backend/cpu/kernels.h"

namespace isotrain::cpu {
namespace {

/// With the kind a constant, the loops have no branch.
template <Nonlinearity kKind>
void follow(const Pointwise& op, const Call& call) {
  const Curve curve{kKind, op.curve.a, op.curve.b};
  const int64_t elements = call.tiles.outputs[0].elements();
  const float* first = call.in(0);
  const float* x = call.in(op.is_gradient ? 1 : 0);
  float* result = call.out(0);
  if (op.is_gradient) {
    for (int64_t i = 0; i < elements; ++i) result[i] = first[i] * point_on(curve, x[i]).slope;
  } else {
    for (int64_t i = 0; i < elements; ++i) result[i] = point_on(curve, x[i]).value;
  }
}

void run(const Pointwise& op, const Call& call) {
  constexpr auto kLoops = []<size_t... kKinds>(std::index_sequence<kKinds...>) {
    return std::array{&follow<static_cast<Nonlinearity>(kKinds)>...};
  }(std::make_index_sequence<kNonlinearityNames.size()>());
  kLoops.at(static_cast<size_t>(op.curve.kind))(op, call);
}

}  // namespace

void add_pointwise(KernelTable& table) { table.add(run); }

}  // namespace isotrain::cpu
