#include "ir/ops/loss.h"

#include "base/errors.h"
#include "ir/ops/cross_entropy.h"
#include "ir/primitives/map.h"
#include "ir/primitives/views.h"

namespace isotrain {

std::string CrossEntropy::describe() const {
  return smoothing == 0 ? "cross_entropy" : fmt::format("cross_entropy s{}", smoothing);
}

std::string SoftCrossEntropy::describe() const {
  return fmt::format("soft_cross_entropy s{}", smoothing);
}

std::string BinaryCrossEntropy::describe() const {
  return fmt::format("binary_cross_entropy s{} t{}", smoothing, threshold);
}

namespace {

void append_scores(Builder& b, OpPtr op, std::vector<ValueId> inputs) {
  std::vector<Value> results{{.tiles = {flat(2)}, .role = Role::Metric}};
  if (b.mode() == Mode::Training) results.push_back(b.like(inputs[0]));
  b.apply(std::move(op), std::move(inputs), results);
}

void add_custom_loss(Builder& b, const Objective& objective) {
  const ValueId given =
      b.scored() != kNoValue
          ? b.scored()
          : objective.custom(b, b.graph().logits, b.input(kTargetsInput, objective.target));
  const Symbol losses = for_each_sample({b, b.replicated(given)});
  if (losses.shape().elements() != 1)
    refuse("the loss gives {} numbers for each sample; reduce them to one",
           to_string(losses.dims()));
  append_scores(b, make_op<OutputLoss>(true), {losses, b.control()});
}

void add_unfused_cross_entropy(Builder& b, Symbol logits, double smoothing) {
  Shape each = logits.shape().with_dim(-1, 1);
  each.type = DType::I32;
  const Symbol labels = cast({b, b.input(kLabelsInput, each)}, DType::F32);
  std::optional<Symbol> weights;
  if (b.options().weighs_classes) weights = {b, b.input(kClassWeightsInput, flat(logits.dim(-1)))};
  const Symbol losses = cross_entropies(logits, labels, smoothing, weights).gathered();
  std::vector<ValueId> inputs{losses, b.control()};
  if (each.elements() == 1) inputs.push_back(label_ranks(logits, labels));
  append_scores(b, make_op<OutputLoss>(true), inputs);
}

}  // namespace

void add_loss(Builder& b, const Objective& objective) {
  const Loss loss = objective.kind;
  if (loss == Loss::Custom) return add_custom_loss(b, objective);
  const double smoothing = b.mode() == Mode::Training ? b.options().smoothing : 0;
  if (b.scored() != kNoValue) return add_unfused_cross_entropy(b, {b, b.scored()}, smoothing);
  Graph& graph = b.graph();
  Shape outputs = graph.values[graph.logits].tiles[0];
  if ((loss == Loss::CrossEntropy || loss == Loss::SoftCrossEntropy) &&
      outputs.h * outputs.w != 1) {
    refuse(
        "cross-entropy needs one row of logits a sample, and the model gives {}x{}; pool them "
        "first",
        outputs.h, outputs.w);
  }
  if (b.options().weighs_classes) return add_unfused_cross_entropy(b, {b, graph.logits}, smoothing);
  std::vector inputs{graph.logits, b.control()};
  if (loss != Loss::Sum) {
    outputs.type = DType::F32;
    inputs.push_back(loss == Loss::CrossEntropy ? b.input(kLabelsInput, flat(1, DType::I32))
                                                : b.input(kTargetsInput, outputs));
  }
  OpPtr op = make_op<OutputLoss>();
  if (loss == Loss::CrossEntropy) op = make_op<CrossEntropy>(smoothing);
  if (loss == Loss::SoftCrossEntropy) op = make_op<SoftCrossEntropy>(smoothing);
  if (loss == Loss::BinaryCrossEntropy) {
    op = make_op<BinaryCrossEntropy>(
        smoothing, b.mode() == Mode::Training ? b.options().binary_threshold : std::nullopt);
  }
  append_scores(b, op, inputs);
}

}  // namespace isotrain
