#pragma once

#include "ir/ops/rearrange.h"
#include "ir/primitives/symbol.h"

namespace isotrain {

// The primitives that only move elements. Each makes a copy.

/// The elements of a sample that `axes` visit from `offset` on, in the shape `dims`. The axes must
/// not overlap, unless they repeat. Without any, the elements keep their order.
Symbol view(Symbol x, const Dims& dims, std::vector<StridedView::Axis> axes = {}, int offset = 0,
            const char* label = nullptr);

// These return `x` itself where they would change nothing.
Symbol reshape(Symbol x, const Dims& dims);
/// The last axes of the result are those of `x` in this order.
Symbol permute(Symbol x, const std::vector<int>& axes);
Symbol slice(Symbol x, int axis, int64_t begin, int64_t end);
/// Repeats the axes of length 1.
Symbol expand(Symbol x, const Dims& dims);
/// A copy for each sample, of what is the same for all.
Symbol for_each_sample(Symbol x);

Symbol concatenate(std::vector<Symbol> parts, int axis);
Symbol pad(Symbol x, int axis, int64_t before, int64_t after, float value = 0);
/// Moves the elements toward the end of an axis, from where they wrap around.
Symbol roll(Symbol x, int axis, int64_t shift);

}  // namespace isotrain
