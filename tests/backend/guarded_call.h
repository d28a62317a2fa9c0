#pragma once

#include <cstring>

#include "backend/backend.h"

namespace isotrain {

using Bytes = std::vector<std::byte>;

template <class T>
Bytes to_bytes(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

template <class T = float>
std::vector<T> from_bytes(const Bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
  return values;
}

Bytes stored_as(DType type, const std::vector<float>& values);
std::vector<float> floats_of(DType type, const Bytes& bytes);

/// Runs a kernel once and returns its outputs. They start as `outputs` gives them, or else as NaN.
/// The test fails if the kernel changes an input, or the guard zone on either side of any operand,
/// or if it gives other bits at other addresses and over another workspace, as a GPU's graph or in
/// a CPU's three parts.
std::vector<Bytes> guarded_call(Backend& backend, const Kernel& kernel,
                                const std::vector<Bytes>& inputs,
                                const std::vector<Bytes>& outputs = {});

}  // namespace isotrain
