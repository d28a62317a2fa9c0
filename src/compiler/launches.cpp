#include "compiler/launches.h"

#include <map>
#include <typeindex>

#include "ir/scratch/attention.h"
#include "ir/scratch/conv.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/batched.h"
#include "ir/ops/bias.h"
#include "ir/ops/channels.h"
#include "ir/ops/dropout.h"
#include "ir/ops/gelu.h"
#include "ir/ops/grouped_conv.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/loss.h"
#include "ir/ops/mix.h"
#include "ir/ops/multiply.h"
#include "ir/ops/normalize.h"
#include "ir/ops/tokens.h"
#include "ir/optim/orthogonalize.h"
#include "ir/optim/step_ops.h"
#include "ir/optim/thor.h"

namespace isotrain {

namespace {

/// Of one tile.
struct Passes {
  int64_t launches;
  int64_t bytes;
  int64_t bytes_for_all = 0;  ///< what the tiles share
};

/// The bytes of one pass over each operand of a tile, through its view. An absent one has none.
class Operands {
 public:
  explicit Operands(const Kernel& kernel)
      : tiles_(tile_of(kernel).tiles), batched_(as_batched(kernel)) {}

  const Signature& tiles() const { return tiles_; }
  int inputs() const { return count_of(tiles_.inputs); }
  int outputs() const { return count_of(tiles_.outputs); }

  int64_t in(int i) const {
    if (i >= inputs()) return 0;
    const View view = batched_ != nullptr ? batched_->inputs[i] : View{};
    return tiles_.inputs[i].bytes() * ((view.kind == View::Pieces::Terms ? view.pieces : 1) +
                                       (view.addend < 0 ? 0 : 1) + (view.kept < 0 ? 0 : 1));
  }
  int64_t out(int i) const {
    if (i >= outputs()) return 0;
    return tiles_.outputs[i].bytes() *
           (batched_ != nullptr && batched_->outputs[i].addend >= 0 ? 2 : 1);
  }
  /// A second pass over an input.
  int64_t again(int i) const {
    return batched_ != nullptr && batched_->inputs[i].kept >= 0 ? tiles_.inputs[i].bytes() : in(i);
  }
  int64_t all_in(int count) const { return count == 0 ? 0 : in(count - 1) + all_in(count - 1); }
  int64_t all_out(int count) const { return count == 0 ? 0 : out(count - 1) + all_out(count - 1); }

 private:
  const Signature& tiles_;
  const Batched* batched_;
};

Passes passes_of(const BatchNorm& op, const Operands& on) {
  const int64_t y = on.tiles().inputs[0].bytes();
  if (op.pass == BatchNorm::Pass::Training)
    return {3, on.in(0) + on.again(0) + on.in(3) + y + on.out(4)};
  if (op.pass == BatchNorm::Pass::Evaluation) return {2, on.in(0) + on.in(5) + y + on.out(1)};
  if (op.pass == BatchNorm::Pass::FrozenGradient) return {2, on.in(0) + on.in(3) + y + on.out(1)};
  // The second pass takes the residual's gradient for dy, if there is one.
  const int64_t upstream = on.in(0) + on.in(4);
  return {3, upstream + (on.outputs() == 4 ? 2 * y : upstream) + 3 * y};
}

Passes passes_of(const Conv& op, const Operands& on) {
  const auto [x, weight, y] = op.shapes(on.tiles());
  if (const std::optional<Signature> padded = padded_for_tensor_cores(op, on.tiles())) {
    const Conv::Shapes wider = op.shapes(*padded);
    const Shape& read_back = op.pass == Conv::Pass::Forward ? wider.weight : weight;
    return {3, on.tiles().bytes() + 2 * wider.x.bytes() + wider.weight.bytes() + read_back.bytes()};
  }
  if (!is_patch_embedding(op, on.tiles())) return {1, on.tiles().bytes()};
  const int64_t patches = y.rows() * weight.bytes() / weight.n;
  const int64_t unfolded = 3 * patches + weight.bytes() + y.bytes();
  if (op.pass != Conv::Pass::WeightGradient) return {2, unfolded};
  return {3, unfolded + 2 * flat(weight.elements()).bytes()};
}

Passes passes_of(const GroupedConv& op, const Operands& on) {
  const int64_t bundles = op.bundles(on.tiles());
  const Signature bundle = op.of_bundle(on.tiles());
  const auto [x, weight, y] = op.conv.shapes(bundle);
  const int64_t copied = bundles > 1 ? 2 * (x.bytes() + y.bytes()) : 0;
  return {bundles * (bundles > 1 ? 4 : 2), bundles * (bundle.bytes() + weight.bytes() + copied) +
                                               op.conv.shapes(on.tiles()).weight.bytes()};
}

Passes passes_of(const Orthogonalize& op, const Operands& on) {
  const int64_t matrix = on.all_in(on.inputs());
  const int64_t gram = flat(op.arrange(on.tiles()).side()).bytes() * op.arrange(on.tiles()).side();
  const auto steps = std::ssize(kNewtonSchulzSteps);
  return {on.inputs() + 4 + 5 * steps + on.outputs(),
          7 * matrix + steps * (6 * matrix + 7 * gram) + 2 * on.all_out(on.outputs())};
}

Passes passes_of(const Attention& op, const Operands& on) {
  const Shape& qkv = op.qkv(on.tiles());
  // cuDNN's gradient has a tensor of its own, with a sum for each of those that were saved.
  if (cudnn_fuses(op, on.tiles()))
    return {ceil_div(qkv.n, fused_samples(op, on.tiles())), on.tiles().bytes() + on.in(3)};
  const int64_t rounds = ceil_div(qkv.n, unfused_samples(op, on.tiles()));
  const int64_t part = qkv.bytes() / 3;
  // A matrix of scores is written and read in fp32, and then in the operands' type.
  const int64_t scores = qkv.n * qkv.c / 3 / op.head_width * qkv.w * qkv.w;
  const int64_t size = bytes_of(qkv.type);
  if (op.pass == Attention::Pass::Forward) return {5 * rounds, 12 * part + scores * (8 + 2 * size)};
  return {9 * rounds, 24 * part + scores * (16 + 5 * size)};
}

Passes passes_of(const AccumulateGrad& op, const Operands& on) {
  const int terms = count_of(op.terms);
  return {1, on.all_in(terms), 2 * on.all_out(terms)};
}

Passes passes_of(const Update& op, const Operands& on) {
  const int state = 1 + op.rule.state_tensors;
  return {1, on.in(0) + 2 * on.all_out(state) + on.out(state + 1)};
}

Passes passes_of(const Precondition& /*op*/, const Operands& on) {
  const FactorLayout layout(on.tiles().outputs[0]);
  const auto products = [](int64_t length) {
    return (length >= kFactorWidth ? 1 : 0) + (length % kFactorWidth != 0 ? 1 : 0);
  };
  return {products(layout.depth) + products(layout.outputs), on.in(0) + 4 * on.out(0)};
}

using Counter = Passes (*)(const Op&, const Operands&);

template <class T>
std::pair<std::type_index, Counter> counter_of() {
  return {typeid(T), [](const Op& op, const Operands& on) {
            return passes_of(static_cast<const T&>(op), on);
          }};
}

Passes nothing_large(const Op& /*op*/, const Operands& /*on*/) { return {1, 0}; }
Passes first_input(const Op& /*op*/, const Operands& on) { return {1, on.in(0)}; }
Passes first_of_each(const Op& /*op*/, const Operands& on) { return {1, on.in(0) + on.out(0)}; }
Passes first_output_twice(const Op& /*op*/, const Operands& on) { return {1, 2 * on.out(0)}; }

/// An op that is not here has one launch, with one pass over each operand.
const std::map<std::type_index, Counter>& counters() {
  using On = const Operands&;
  static const std::map<std::type_index, Counter> kCounters{
      counter_of<AccumulateGrad>(),
      counter_of<Attention>(),
      counter_of<BatchNorm>(),
      counter_of<Conv>(),
      counter_of<GroupedConv>(),
      counter_of<Orthogonalize>(),
      counter_of<Precondition>(),
      counter_of<Update>(),
      {typeid(AccumulateMetrics), nothing_large},
      {typeid(AccumulateStats), nothing_large},
      {typeid(CheckOverflowAndClip), nothing_large},
      {typeid(MoveStatistics), nothing_large},
      {typeid(BinaryCrossEntropy), nothing_large},
      {typeid(CrossEntropy), nothing_large},
      {typeid(SoftCrossEntropy), nothing_large},
      {typeid(OutputLoss), nothing_large},
      {typeid(Digest), first_input},
      {typeid(MeasureGradient), first_input},
      {typeid(MeasureLayers), first_input},
      {typeid(Embed), first_of_each},
      {typeid(Gelu), first_of_each},
      {typeid(Mix), first_of_each},
      {typeid(MoveAverage), [](const Op&, On on) { return Passes{1, 3 * on.in(0)}; }},
      {typeid(Swap), [](const Op&, On on) { return Passes{1, 4 * on.out(0)}; }},
      {typeid(LayerNorm), first_of_each},
      {typeid(FirstToken), first_output_twice},
      {typeid(TakeChannels), first_output_twice},
      {typeid(Accumulate), [](const Op&, On on) { return Passes{1, 3 * on.in(0)}; }},
      {typeid(Bias), [](const Op&, On on) { return Passes{1, on.in(0) + on.in(2) + on.out(0)}; }},
      {typeid(Concatenate), [](const Op&, On on) { return Passes{on.inputs(), 2 * on.out(0)}; }},
      {typeid(Dropout),
       [](const Op&, On on) { return Passes{1, on.in(0) + on.in(3) + on.out(0)}; }},
      {typeid(FusedConv), [](const Op&, On on) { return Passes{1, on.all_in(2) + on.out(0)}; }},
      {typeid(GeluGradient),
       [](const Op&, On on) { return Passes{on.outputs(), on.all_in(2) + on.out(0)}; }},
      {typeid(LayerNormGradient),
       [](const Op&, On on) { return Passes{2, on.all_in(2) + on.out(0)}; }},
      {typeid(MeasureUpdate),
       [](const Op&, On on) { return Passes{1, on.in(0) + (on.inputs() - 4) * on.in(4)}; }},
      {typeid(Multiply),
       [](const Op& op, On on) {
         return Passes{1,
                       on.all_in(static_cast<const Multiply&>(op).by_channel ? 1 : 2) + on.out(0)};
       }},
      {typeid(Normalize),
       [](const Op&, On on) { return Passes{1 + on.tiles().inputs[0].c, on.tiles().bytes()}; }},
      {typeid(SumRows), [](const Op&, On on) { return Passes{2, on.in(0)}; }},
  };
  return kCounters;
}

}  // namespace

GpuWork gpu_work(const Kernel& kernel) {
  const Operands on(kernel);
  const Op& op = *tile_of(kernel).op;
  const auto counter = counters().find(typeid(op));
  const Passes passes = counter != counters().end()
                            ? counter->second(op, on)
                            : Passes{1, on.all_in(on.inputs()) + on.all_out(on.outputs())};
  const Batched* batched = as_batched(kernel);
  const int tiles = batched != nullptr ? batched->tiles() : 1;
  const int calls = batched != nullptr && batched->on_branches() ? tiles : 1;
  return {passes.launches * calls, passes.launches * ceil_div(calls, kBranches),
          passes.bytes * tiles + passes.bytes_for_all};
}

GpuWork step_work(const Plan& plan, const RankProgram& rank_program,
                  const std::function<GpuWork(const Kernel&)>& on_gpu) {
  std::map<int, int64_t> calls;
  for (const FunctionCall& call : rank_program.calls) ++calls[call.function];
  GpuWork total;
  for (const auto& [function, count] : calls) {
    for (const Instruction& instruction : plan.functions[function].instructions) {
      if (instruction.route != Route{}) continue;
      const Kernel& kernel = plan.kernels[instruction.kernel];
      const GpuWork work =
          plan.device == DeviceKind::Cuda ? on_gpu(kernel) : GpuWork{1, 1, kernel.tiles.bytes()};
      total = {total.launches + count * work.launches, total.chain + count * work.chain,
               total.bytes + count * work.bytes};
    }
  }
  return total;
}

}  // namespace isotrain
