#pragma once

#include <vector>

#include "backend/backend.h"

namespace isotrain::cuda {

/// A result, as it has come back from the device.
class TrialResult {
 public:
  TrialResult(DType type, std::vector<std::byte> bytes) : type_(type), bytes_(std::move(bytes)) {}

  /// Valid until the next call.
  std::span<const float> read(int64_t first, int64_t length);

 private:
  DType type_;
  std::vector<std::byte> bytes_;
  std::vector<float> values_;
};

/// The stream and the device memory of one trial.
class TrialBench {
 public:
  TrialBench();

  std::byte* allocate(int64_t bytes);
  /// An operand that repeats `period` over all its elements.
  std::byte* repeating(const Shape& shape, std::span<const float> period);
  /// An operand of NaN, so that an element which is not written shows.
  std::byte* unwritten(const Shape& shape);

  void* stream() const { return stream_->handle(); }

  /// Waits for the stream.
  TrialResult fetch(const Shape& shape, const std::byte* memory);

 private:
  std::vector<Allocation> memory_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace isotrain::cuda
