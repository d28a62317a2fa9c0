#include "ir/ops/cross_entropy.h"

#include "ir/primitives/gather.h"
#include "ir/primitives/map.h"
#include "ir/primitives/reduce.h"

namespace isotrain {

namespace {

/// Each class's number, cut as the logits are.
Symbol classes_of(Symbol logits) {
  std::vector operands{logits, iota(logits.builder(), logits.dim(-1))};
  align_slices(operands);
  return operands[1];
}

Symbol at_labels(Symbol x, Symbol classes, Symbol labels) {
  return sum(where(binary(BinaryOp::Equal, classes, labels), x, 0.0), -1);
}

}  // namespace

Symbol cross_entropies(Symbol logits, Symbol labels, double smoothing,
                       const std::optional<Symbol>& class_weights) {
  const int64_t count = logits.dim(-1);
  const Symbol classes = classes_of(logits);
  const Symbol x = below_maxima(logits, -1);
  const Symbol normalizer = unary({UnaryOp::Log}, sum(unary({UnaryOp::Exp}, x), -1));
  Symbol loss = normalizer - at_labels(x, classes, labels);
  if (class_weights) loss = loss * at_labels(*class_weights, classes, labels);
  if (smoothing > 0) {
    const Symbol each = class_weights ? (normalizer - x) * *class_weights : normalizer - x;
    const Symbol spread = sum(each, -1) * (smoothing / static_cast<double>(count));
    loss = loss * (1 - smoothing) + spread;
  }
  loss = where(binary(BinaryOp::Equal, labels, -1.0), 0.0, loss);
  return loss * one_if_below(labels + 1.0, count + 1);
}

Symbol label_ranks(Symbol logits, Symbol labels) {
  const Symbol classes = classes_of(logits);
  const Symbol own = at_labels(logits, classes, labels);
  const Symbol is_above = binary(BinaryOp::Greater, logits, own);
  const Symbol is_earlier = binary(BinaryOp::Greater, labels, classes);
  const Symbol outranks = where(binary(BinaryOp::Equal, logits, own), is_earlier, is_above);
  return where(binary(BinaryOp::Equal, labels, -1.0), -1.0, sum(outranks, -1));
}

}  // namespace isotrain
