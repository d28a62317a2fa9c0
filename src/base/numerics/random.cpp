#include "base/numerics/random.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/numerics/elementary.h"
#include "base/numerics/philox.h"

namespace isotrain {
namespace {

using Bits = std::array<uint32_t, 4>;

/// In (0, 1).
float to_unit(uint32_t word) { return (static_cast<float>(word >> 9U) + 0.5F) * 0x1p-23F; }

/// `convert` turns 128 bits into an array of elements.
template <class T, class Convert>
void fill(const RandomField& field, std::span<T> out, Convert convert) {
  constexpr size_t kGroup = std::tuple_size_v<decltype(convert(Bits{}))>;
  for (size_t first = 0; first < out.size(); first += kGroup) {
    const auto group = convert(field.bits(first / kGroup));
    std::copy_n(group.begin(), std::min(kGroup, out.size() - first), &out[first]);
  }
}

}  // namespace

Bits RandomField::bits(uint64_t position) const { return philox_bits(*this, position); }

void RandomField::fill_bytes(std::span<uint8_t> out) const {
  fill(*this, out, [](const Bits& words) { return std::bit_cast<std::array<uint8_t, 16>>(words); });
}

void RandomField::fill_uniform(std::span<float> out, float bound) const {
  fill(*this, out, [bound](const Bits& words) {
    std::array<float, 4> values{};
    for (int i = 0; i < 4; ++i) values[i] = (2 * to_unit(words[i]) - 1) * bound;
    return values;
  });
}

/// By Box and Muller's method, on enough pairs at a time to fill the vectors.
void RandomField::fill_normal(std::span<float> out, float deviation) const {
  constexpr size_t kPiece = 64;
  for (size_t first = 0; first < out.size(); first += kPiece) {
    std::array<uint32_t, kPiece> words;
    for (size_t i = 0; i < kPiece; i += 4) std::ranges::copy(bits((first + i) / 4), &words[i]);
    std::array<float, kPiece> values;
    for (size_t i = 0; i < kPiece; i += 2) {
      const double radius = deviation * std::sqrt(-2 * portable::log(to_unit(words[i])));
      const portable::UnitVector direction = portable::at_half_turns(2 * to_unit(words[i + 1]));
      values[i] = static_cast<float>(radius * direction.cos);
      values[i + 1] = static_cast<float>(radius * direction.sin);
    }
    std::copy_n(values.begin(), std::min(kPiece, out.size() - first), &out[first]);
  }
}

}  // namespace isotrain
