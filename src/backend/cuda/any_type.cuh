#pragma once

#include "backend/cuda/packs.cuh"
#include "backend/cuda/tiles.cuh"

namespace isotrain::cuda {

/// An operand whose type is known only as the kernel runs. All threads take the same branch.
struct AnyInput {
  AnyInput() = default;
  AnyInput(const Tiles& tiles, int index)
      : data(tiles.in<std::byte>(index)), type(tiles.input(index).type) {}

  template <int N>
  __device__ Floats<N> read(int64_t at) const {
    if (type == DType::F32) return load<N>(reinterpret_cast<const float*>(data.own()) + at);
    if (type == DType::BF16) return load<N>(reinterpret_cast<const Bf16*>(data.own()) + at);
    if (type == DType::F16) return load<N>(reinterpret_cast<const Fp16*>(data.own()) + at);
    if (type == DType::I32) return load<N>(reinterpret_cast<const int32_t*>(data.own()) + at);
    return load<N>(reinterpret_cast<const uint8_t*>(data.own()) + at);
  }
  __device__ float operator[](int64_t at) const { return read<1>(at)[0]; }

  Tiled<const std::byte> data;
  DType type = DType::F32;
};

/// The same for an output, which has a float type.
struct AnyOutput {
  AnyOutput() = default;
  AnyOutput(std::byte* only, DType of) : data(only), type(of) {}
  AnyOutput(const Tiles& tiles, int index)
      : data(tiles.out<std::byte>(index)), type(tiles.output(index).type) {}

  template <size_t N>
  __device__ void write(int64_t at, const std::array<float, N>& values) const {
    const auto value = [&](int i) { return values[i]; };
    constexpr int kAtOnce = std::min<int>(N, 4);
    for (int first = 0; type == DType::F32 && first < int{N}; first += kAtOnce) {
      store<kAtOnce>(reinterpret_cast<float*>(data.own()) + at + first,
                     [&](int i) { return values[first + i]; });
    }
    if (type == DType::BF16) store<N>(reinterpret_cast<Bf16*>(data.own()) + at, value);
    if (type == DType::F16) store<N>(reinterpret_cast<Fp16*>(data.own()) + at, value);
  }

  Tiled<std::byte> data;
  DType type = DType::F32;
};

}  // namespace isotrain::cuda
