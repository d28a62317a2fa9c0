#include "backend/cuda/any_type.cuh"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "backend/cuda/strided.h"
#include "ir/primitives/map.h"

// Each thread interprets a map's program for one pack. The program's registers are indexed as it
// runs, and so lie in shared memory, where no other thread looks at them. That memory would be the
// limit, so a result stays with the thread for the next step.

namespace isotrain::cuda {

namespace {

constexpr int kMapThreads = 128;
/// In place of a register: the result of the step before, or none.
constexpr int kLast = -1;

/// A program whose operands are registers, with the tiles that it runs on.
struct MapCall {
  struct Read {
    enum class Way : uint8_t { Bf16Pack, Fp16Pack, Pack, OneForAll, OneByOne };

    __device__ int place(int at, int of_sample, int element) const {
      return is_dense ? at : of_sample * sample_stride + view.source(element);
    }

    AnyInput tile;
    Way way = Way::Pack;
    bool is_dense = true;
    int sample_stride = 0;
    ForwardView view;
  };
  struct Write {
    AnyOutput tile;
    int from = 0;
  };
  struct Instruction {
    MapStep step;
    DType rounding = DType::F32;
    int to = kLast;
  };

  int inputs = 0, outputs = 0, steps = 0, packs = 0;
  Divisor sample;
  Read reads[kMostMapInputs];
  Write writes[kMostMapOutputs];
  Instruction code[kMostMapSteps];
};

using Way = MapCall::Read::Way;

/// A thread's registers. They lie in pieces of 16 bytes, so that neighbours use all banks.
template <int N>
class Registers {
 public:
  __device__ Floats<N> get(int number) const {
    std::array<Piece, kPieces> pieces;
    for (int i = 0; i < kPieces; ++i) pieces[i] = own_[(number * kPieces + i) * kMapThreads];
    return std::bit_cast<Floats<N>>(pieces);
  }

  __device__ void set(int number, const Floats<N>& values) const {
    const auto pieces = std::bit_cast<std::array<Piece, kPieces>>(values);
    for (int i = 0; i < kPieces; ++i) own_[(number * kPieces + i) * kMapThreads] = pieces[i];
  }

 private:
  static constexpr int kPieces = (N + 3) / 4;
  using Piece = Pack<float, N / kPieces>;

  Piece* own_ = static_cast<Piece*>(dynamic_shared_memory()) + threadIdx.x;
};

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

/// The loads of all packs of 16-bit elements start before any is waited for.
template <int N>
__device__ void read_inputs(const MapCall& call, int at, const Registers<N>& registers) {
  const auto [sample, element] = call.sample.divide(at);
  Held<Bf16, N> held[kMostMapInputs];
  ISOTRAIN_UNROLL
  for (int i = 0; i < kMostMapInputs; ++i) {
    const MapCall::Read& read = call.reads[i];
    if (read.way > Way::Fp16Pack) continue;
    held[i] = Held<Bf16, N>::from(reinterpret_cast<const Bf16*>(read.tile.data.own()) +
                                  read.place(at, sample, element));
  }
  for (int i = 0; i < call.inputs; ++i) {
    const MapCall::Read& read = call.reads[i];
    if (read.way <= Way::Fp16Pack) continue;
    const int first = read.place(at, sample, element);
    Floats<N> values =
        read.way == Way::Pack ? read.tile.read<N>(first) : filled<N>(read.tile[first]);
    ISOTRAIN_UNROLL
    for (int k = 1; k < N; ++k) {
      if (read.way == Way::OneByOne) values[k] = read.tile[read.place(at + k, sample, element + k)];
    }
    registers.set(i, values);
  }
  ISOTRAIN_UNROLL
  for (int i = 0; i < kMostMapInputs; ++i) {
    if (call.reads[i].way == Way::Bf16Pack) registers.set(i, held[i].floats());
    if (call.reads[i].way == Way::Fp16Pack)
      registers.set(i, widened(std::bit_cast<Pack<Fp16, N>>(held[i].pack())));
  }
}

template <int N>
__device__ Floats<N> result_of(const MapCall::Instruction& instruction, const Floats<N>& last,
                               const Registers<N>& registers, int element) {
  const MapStep step = instruction.step;
  const auto operand = [&](int k) {
    return std::bit_cast<Pack<float, N>>(
        step.operands[k] == kLast ? last : registers.get(step.operands[k]));
  };
  Pack<float, N> x = operand(0);
  if (step.kind <= MapStep::Kind::Iota) {
    for (int i = 0; i < N; ++i)
      x.values[i] = step.kind == MapStep::Kind::Iota ? static_cast<float>(element + i) : step.a;
  } else {
    visit_formula(step, ApplyFormula<N>{x, operand(1), operand(2)});
  }
  if (instruction.rounding == DType::BF16) {
    for (float& value : x.values) value = rounded_to<Bf16>(value);
  } else if (instruction.rounding == DType::F16) {
    for (float& value : x.values) value = rounded_to<Fp16>(value);
  }
  return std::bit_cast<Floats<N>>(x);
}

template <int N>
__global__ void __launch_bounds__(kMapThreads, 8) map_kernel(const MapCall call) {
  const auto pack = static_cast<int>(blockIdx.x * kMapThreads + threadIdx.x);
  if (pack >= call.packs) return;
  const Registers<N> registers;
  read_inputs(call, pack * N, registers);
  Floats<N> last{};
  for (int k = 0; k < call.steps; ++k) {
    last = result_of<N>(call.code[k], last, registers, call.sample.divide(pack * N).remainder);
    if (call.code[k].to != kLast) registers.set(call.code[k].to, last);
  }
  for (int i = 0; i < call.outputs; ++i) {
    const MapCall::Write& write = call.writes[i];
    write.tile.write(pack * N, write.from == kLast ? last : registers.get(write.from));
  }
}

/// The commonest maps need no interpreter: a sum or a product of two packs.
template <class T>
bool runs_directly(const Tiles& tiles, const MapCall& call, Way packs) {
  const MapStep& step = call.code[0].step;
  const auto function = static_cast<BinaryOp>(step.function);
  if (call.steps != 1 || call.outputs != 1 || call.writes[0].from != kLast ||
      call.code[0].rounding != DType::F32 || step.kind != MapStep::Kind::Binary ||
      (function != BinaryOp::Add && function != BinaryOp::Multiply))
    return false;
  const MapCall::Read left = call.reads[step.operands[0]];
  const MapCall::Read right = call.reads[step.operands[1]];
  if (left.way != packs || right.way != packs) return false;
  const AnyOutput result = call.writes[0].tile;
  const int length = call.sample.value();
  for_each_pack<8>(tiles, {.n = tiles.output(0).n, .c = length},
                   [=] __device__(int sample, int element) {
                     const int at = sample * length + element;
                     const auto start = [&](const MapCall::Read& read) {
                       return Held<T, 8>::from(reinterpret_cast<const T*>(read.tile.data.own()) +
                                               read.place(at, sample, element));
                     };
                     const std::array held{start(left), start(right)};
                     Floats<8> x = held[0].floats();
                     const Floats<8> y = held[1].floats();
                     for (int i = 0; i < 8; ++i)
                       x[i] = function == BinaryOp::Add ? x[i] + y[i] : x[i] * y[i];
                     result.write(at, x);
                   });
  return true;
}

/// A rounding joins the step before it, if nothing else reads that.
void translate(const MapProgram& program, const std::vector<int>& registers, MapCall& call) {
  std::vector<int> readers(registers.size());
  for (const MapStep& step : program.steps) {
    for (int k = 0; k < step.arity(); ++k) ++readers[step.operands.at(k)];
  }
  for (const int result : program.results) ++readers[result];

  MapCall::Instruction* before = nullptr;
  // Where the step that makes the value `next` finds another.
  const auto find = [&](int value, int next) {
    if (before == nullptr || value != next - 1) return registers[value];
    if (--readers[value] == 0) before->to = kLast;
    return kLast;
  };
  for (int value = program.inputs; MapStep step : program.steps) {
    for (int k = 0; k < 3; ++k)
      step.operands.at(k) = k < step.arity() ? find(step.operands.at(k), value) : kLast;
    const bool rounds = step.kind == MapStep::Kind::Round;
    const bool joins = rounds && step.operands[0] == kLast && before->to == kLast &&
                       before->rounding == DType::F32;
    if (!joins) (before = &call.code[call.steps++])->step = step;
    if (rounds) before->rounding = static_cast<DType>(step.function);
    before->to = registers[value++];
  }
  for (int i = 0; i < call.outputs; ++i)
    call.writes[i].from = find(program.results[i], count_of(registers));
}

Way way_to_read(const Broadcast& broadcast, const Shape& input, int pack) {
  if (!broadcast.is_dense) {
    const StridedView::Axis& last = broadcast.view.last();
    if (last.stride == 0 && last.size % pack == 0) return Way::OneForAll;
    if (broadcast.view.run(input.sample_elements()) % pack != 0) return Way::OneByOne;
  }
  if (input.type == DType::BF16) return Way::Bf16Pack;
  return input.type == DType::F16 ? Way::Fp16Pack : Way::Pack;
}

void run_map(const Map& op, const Call& call) {
  const Tiles tiles(call);
  const Shape& shape = tiles.output(0);
  const int pack = shape.sample_elements() % 8 == 0 ? 8 : 1;
  MapCall bound{op.program.inputs,
                tiles.outputs(),
                0,
                narrow_count(shape.elements()) / pack,
                Divisor(shape.sample_elements()),
                {},
                {},
                {}};
  for (int i = 0; i < bound.inputs; ++i) {
    const Broadcast broadcast(op, i, tiles.input(i), shape);
    bound.reads[i] = {{tiles, i},
                      way_to_read(broadcast, tiles.input(i), pack),
                      broadcast.is_dense,
                      broadcast.sample_stride,
                      ForwardView(broadcast.view)};
  }
  for (int i = 0; i < bound.outputs; ++i) bound.writes[i].tile = {tiles, i};
  const std::vector<int> registers = op.program.registers();
  translate(op.program, registers, bound);
  if (pack == 8 && (runs_directly<Bf16>(tiles, bound, Way::Bf16Pack) ||
                    runs_directly<Fp16>(tiles, bound, Way::Fp16Pack)))
    return;
  launch_with_shared_memory(pack == 8 ? map_kernel<8> : map_kernel<1>,
                            tiles.blocks(ceil_div(bound.packs, kMapThreads)), kMapThreads,
                            (std::ranges::max(registers) + 1) * pack * kMapThreads * sizeof(float),
                            tiles.stream, bound);
}

}  // namespace

void add_map(KernelTable& table) { table.add(run_map); }

}  // namespace isotrain::cuda
