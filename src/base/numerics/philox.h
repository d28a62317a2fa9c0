#pragma once

#include <array>

#include "base/host_device.h"
#include "base/numerics/random.h"

namespace isotrain {

/// Philox4x32-10, of Salmon, Moraes, Dror and Shaw (SC11). It is written out because the authors'
/// library, Random123, is missing from some of the package collections that the build must run on.
ISOTRAIN_INLINE std::array<uint32_t, 4> philox(std::array<uint32_t, 4> words,
                                               std::array<uint32_t, 2> key) {
  ISOTRAIN_UNROLL
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * words[2];
    words = {static_cast<uint32_t>(second >> 32U) ^ words[1] ^ key[0],
             static_cast<uint32_t>(second), static_cast<uint32_t>(first >> 32U) ^ words[3] ^ key[1],
             static_cast<uint32_t>(first)};
    key = {key[0] + 0x9E3779B9U, key[1] + 0xBB67AE85U};
  }
  return words;
}

/// `RandomField::bits`, for kernels that must inline it.
ISOTRAIN_INLINE std::array<uint32_t, 4> philox_bits(const RandomField& field, uint64_t position) {
  const uint64_t tagged = position | (static_cast<uint64_t>(field.purpose) << 56U);
  const auto key = static_cast<uint64_t>(field.seed);
  return philox({static_cast<uint32_t>(tagged), static_cast<uint32_t>(tagged >> 32U), field.subject,
                 field.round},
                {static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32U)});
}

}  // namespace isotrain
