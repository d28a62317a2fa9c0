#pragma once

#include <optional>

#include "ir/primitives/symbol.h"

namespace isotrain {

// Cross-entropy over primitives, for what the fused op does not take: logits that are split by
// classes, which stay so, several rows of them, and weights. The classes are the last axis, along
// which the labels and the results have the length 1.

/// The loss of each row, as PyTorch's without a reduction. The label -1 is ignored.
Symbol cross_entropies(Symbol logits, Symbol labels, double smoothing,
                       const std::optional<Symbol>& class_weights);

/// How many classes rank above each label, or -1. Of equal logits, the first ranks highest.
Symbol label_ranks(Symbol logits, Symbol labels);

}  // namespace isotrain
