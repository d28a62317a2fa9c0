#include "backend/cuda/any_type.cuh"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/primitives/map.h"

namespace isotrain::cuda {

namespace {

/// A program whose operands are registers, with the tiles that it runs on.
struct MapCall {
  struct Read {
    AnyInput tile;
    Broadcast broadcast;
  };
  struct Write {
    AnyOutput tile;
    int from = 0;
  };
  struct Instruction {
    MapStep step;
    int to = 0;
  };

  int inputs = 0, outputs = 0, steps = 0, packs = 0;
  Divisor sample;
  Read reads[kMostMapInputs];
  Write writes[kMostMapOutputs];
  Instruction code[kMostMapSteps];
};

template <int N>
__device__ Floats<N> read_broadcast(const MapCall::Read& input, int at, int sample, int element) {
  const Broadcast& broadcast = input.broadcast;
  if (broadcast.is_dense) return input.tile.read<N>(at);
  const int place = sample * broadcast.sample_stride + broadcast.view.source(element);
  if (broadcast.view.axes[broadcast.view.count - 1].stride != 0) return input.tile.read<N>(place);
  Floats<N> copies;
  const float value = input.tile[place];
  for (float& copy : copies) copy = value;
  return copies;
}

template <int N>
struct ApplyFormula {
  template <class Formula>
  ISOTRAIN_INLINE void operator()(Formula formula) const {
    ISOTRAIN_UNROLL
    for (int i = 0; i < N; ++i) x.values[i] = formula(x.values[i], y.values[i], z.values[i]);
  }

  Pack<float, N>& x;
  const Pack<float, N>&y, &z;
};

/// Each thread interprets the program for one pack. Its registers are indexed as it runs, and so
/// lie in shared memory, where no other thread looks at them.
template <int N>
__global__ void __launch_bounds__(kThreads) map_kernel(const MapCall call) {
  __shared__ Pack<float, N> registers[kMostMapRegisters][kThreads];
  const auto pack = static_cast<int>(thread_number());
  if (pack >= call.packs) return;
  const auto [sample, element] = call.sample.divide(pack * N);

  Floats<N> given[kMostMapInputs] = {};
  ISOTRAIN_UNROLL
  for (int i = 0; i < kMostMapInputs; ++i) {
    if (i < call.inputs) given[i] = read_broadcast<N>(call.reads[i], pack * N, sample, element);
  }
  ISOTRAIN_UNROLL
  for (int i = 0; i < kMostMapInputs; ++i) {
    if (i < call.inputs) registers[i][threadIdx.x] = std::bit_cast<Pack<float, N>>(given[i]);
  }

  for (int k = 0; k < call.steps; ++k) {
    const MapStep step = call.code[k].step;
    Pack<float, N> x = registers[step.operands[0]][threadIdx.x];
    const Pack<float, N> y = registers[step.operands[1]][threadIdx.x];
    const Pack<float, N> z = registers[step.operands[2]][threadIdx.x];
    ISOTRAIN_UNROLL
    for (int i = 0; i < N; ++i) {
      float& value = x.values[i];
      if (step.kind == MapStep::Kind::Constant) value = step.a;
      if (step.kind == MapStep::Kind::Iota) value = static_cast<float>(element + i);
      if (step.kind == MapStep::Kind::Round)
        value = static_cast<DType>(step.function) == DType::BF16 ? rounded_to<Bf16>(value)
                                                                 : rounded_to<Fp16>(value);
    }
    visit_formula(step, ApplyFormula<N>{x, y, z});
    registers[call.code[k].to][threadIdx.x] = x;
  }
  for (int i = 0; i < call.outputs; ++i)
    call.writes[i].tile.write(pack * N, widened(registers[call.writes[i].from][threadIdx.x]));
}

void run_map(const Map& op, const Call& call) {
  const MapProgram& program = op.program;
  const Tiles tiles(call);
  const Shape& shape = tiles.output(0);
  const std::vector<int> registers = program.registers();
  MapCall bound{program.inputs,
                tiles.outputs(),
                count_of(program.steps),
                narrow_count(shape.elements()),
                Divisor(shape.sample_elements()),
                {},
                {},
                {}};
  bool in_packs = shape.sample_elements() % 4 == 0;
  for (int i = 0; i < bound.inputs; ++i) {
    const Broadcast broadcast(op, i, tiles.input(i), shape);
    bound.reads[i] = {{tiles, i}, broadcast};
    if (broadcast.is_dense) continue;
    const StridedView::Axis& last = broadcast.view.last();
    const int64_t run =
        last.stride == 0 ? last.size : broadcast.view.run(tiles.input(i).sample_elements());
    in_packs = in_packs && run % 4 == 0;
  }
  for (int i = 0; i < bound.outputs; ++i)
    bound.writes[i] = {{tiles, i}, registers[program.results[i]]};
  for (int i = 0; i < bound.steps; ++i) {
    bound.code[i] = {program.steps[i], registers[bound.inputs + i]};
    for (int& operand : bound.code[i].step.operands) operand = registers[operand];
  }
  if (in_packs) bound.packs /= 4;
  launch(in_packs ? map_kernel<4> : map_kernel<1>, tiles.blocks(ceil_div(bound.packs, kThreads)),
         kThreads, tiles.stream, bound);
}

}  // namespace

void add_map(KernelTable& table) { table.add(run_map); }

}  // namespace isotrain::cuda
