#include "base/numerics/rounding.h"

#include <Eigen/Core>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace isotrain {

namespace {

template <class T>
using Row = Eigen::Map<Eigen::Array<T, Eigen::Dynamic, 1>>;
template <class T>
using ConstRow = Eigen::Map<const Eigen::Array<T, Eigen::Dynamic, 1>>;

template <class Stored>
void widen_from(const std::byte* stored, std::span<float> values) {
  Row<float>(values.data(), std::ssize(values)) =
      ConstRow<Stored>(reinterpret_cast<const Stored*>(stored), std::ssize(values))
          .template cast<float>();
}

template <class Stored>
void narrow_to(std::span<const float> values, std::byte* stored) {
  Row<Stored>(reinterpret_cast<Stored*>(stored), std::ssize(values)) =
      ConstRow<float>(values.data(), std::ssize(values)).template cast<Stored>();
}

template <class Stored>
void round_through(std::span<float> values) {
  for (float& value : values) value = static_cast<float>(Stored(value));
}

}  // namespace

void widen(DType type, const std::byte* stored, std::span<float> values) {
  if (type == DType::BF16) return widen_from<Eigen::bfloat16>(stored, values);
  if (type == DType::F16) return widen_from<Eigen::half>(stored, values);
  widen_from<float>(stored, values);
}

void narrow(DType type, std::span<const float> values, std::byte* stored) {
  if (type == DType::BF16) return narrow_to<Eigen::bfloat16>(values, stored);
  if (type == DType::F16) return narrow_to<Eigen::half>(values, stored);
  narrow_to<float>(values, stored);
}

void round_to(DType type, std::span<float> values) {
  if (type == DType::BF16) round_through<Eigen::bfloat16>(values);
  if (type == DType::F16) round_through<Eigen::half>(values);
}

void round_to_tf32(std::span<const float> values, float* rounded) {
  std::ranges::transform(values, rounded, [](float value) {
    const uint32_t bits = (std::bit_cast<uint32_t>(value) + 0x1000U) & ~0x1FFFU;
    return std::isnan(value) ? value : std::bit_cast<float>(bits);
  });
}

}  // namespace isotrain
