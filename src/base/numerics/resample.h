#pragma once

#include <cstdint>
#include <vector>

namespace isotrain {

/// The filter of Pillow's and PyTorch's antialiased resizing, from `from` inputs to `to` outputs:
/// fills `weights` for one output, and returns the input that the first of them belongs to. The
/// filter widens when it shrinks, so that every input counts.
std::int64_t resampling_weights(std::int64_t from, std::int64_t to, std::int64_t output, bool cubic,
                                std::vector<double>& weights);

}  // namespace isotrain
