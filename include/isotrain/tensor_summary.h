#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace isotrain {

inline constexpr int kSketchSize = 8;

/// What a recorded log keeps of a tensor. Each field is a sum over the elements, so the summaries
/// of a tensor's shards add up to its own. docs/formats.md gives the formulas.
struct TensorSummary {
  std::uint64_t digest = 0;  ///< of the elements' bits and places
  double squares = 0;
  /// A CountSketch. Two of them are about as far apart as their tensors.
  std::array<double, kSketchSize> sketch{};
};

/// `values` are runs of one length, which begin at the places `starts` of the whole tensor.
TensorSummary summarize(std::span<const float> values, std::span<const std::int64_t> starts);
TensorSummary summarize(std::span<const double> values, std::span<const std::int64_t> starts);

}  // namespace isotrain
