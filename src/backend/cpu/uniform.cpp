#include "ir/primitives/uniform.h"

#include "backend/cpu/kernels.h"

namespace isotrain::cpu {

namespace {

void draw_uniform(const Uniform& op, const Call& call) {
  const int64_t length = call.tiles.outputs[0].sample_elements();
  for (int64_t sample = 0; sample < call.tiles.outputs[0].n; ++sample) {
    for (int64_t first = 0; first < length; first += 4) {
      const auto numbers =
          Uniform::draw(*call.in<StepControl>(1), op.layer, call.in<int32_t>(0)[sample], first / 4);
      std::copy_n(numbers.begin(), std::min<int64_t>(4, length - first),
                  call.out(0) + sample * length + first);
    }
  }
}

}  // namespace

void add_uniform(KernelTable& table) { table.add(draw_uniform); }

}  // namespace isotrain::cpu
