#include "backend/cuda/trials/bench.h"

#include <limits>

#include "backend/cuda/check.h"
#include "backend/cuda/stream.h"
#include "base/numerics/rounding.h"

namespace isotrain::cuda {

std::span<const float> TrialResult::read(int64_t first, int64_t length) {
  values_.resize(length);
  widen(type_, bytes_.data() + first * bytes_of(type_), values_);
  return values_;
}

TrialBench::TrialBench() : stream_(open_stream()) {}

std::byte* TrialBench::allocate(int64_t bytes) {
  void* memory = nullptr;
  // As a tile in the arena: cuBLASLt may read the whole word that a last element lies in.
  check(cudaMalloc(&memory, round_up(std::max<int64_t>(bytes, 1), 256)), "the trial of an engine");
  return memory_.emplace_back(static_cast<std::byte*>(memory), cudaFree).get();
}

std::byte* TrialBench::repeating(const Shape& shape, std::span<const float> period) {
  constexpr int64_t kElementsFromHost = 1 << 16;
  std::vector<float> values;
  while (std::ssize(values) < std::min(shape.elements(), kElementsFromHost))
    values.insert(values.end(), period.begin(), period.end());
  values.resize(std::min(std::ssize(values), shape.elements()));
  std::vector<std::byte> stored(values.size() * bytes_of(shape.type));
  narrow(shape.type, values, stored.data());

  std::byte* const memory = allocate(shape.bytes());
  stream_->copy(memory, stored.data(), std::ssize(stored));
  for (int64_t filled = std::ssize(stored); filled < shape.bytes(); filled *= 2)
    stream_->copy(memory + filled, memory, std::min(filled, shape.bytes() - filled));
  stream_->drain();
  return memory;
}

std::byte* TrialBench::unwritten(const Shape& shape) {
  return repeating(shape, std::vector(1024, std::numeric_limits<float>::quiet_NaN()));
}

TrialResult TrialBench::fetch(const Shape& shape, const std::byte* memory) {
  std::vector<std::byte> bytes(shape.bytes());
  stream_->copy(bytes.data(), memory, shape.bytes());
  stream_->drain();
  return {shape.type, std::move(bytes)};
}

}  // namespace isotrain::cuda
