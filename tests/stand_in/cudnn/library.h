#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

// What the tests of cuDNN's plans ask of the stand-in.

namespace isotrain::stand_in {

/// What the real cuDNN has said of a plan that was launched.
struct LaunchedPlan {
  bool deterministic;
  bool tensor_cores;
  const std::byte* workspace_end;
};

/// From now on, graphs are carried out only in a sample, and noted in `plans`; null ends that. Of a
/// convolution, the sample is all of the second axis at the last index of the first and at
/// `sampled_place` of the other two. Of attention, it is the last head of the last sample.
void sample_graphs(std::vector<LaunchedPlan>* plans);

/// Not the last, which a strided window may leave out.
constexpr std::int64_t sampled_place(std::int64_t length) { return length > 1 ? length - 2 : 0; }

}  // namespace isotrain::stand_in
