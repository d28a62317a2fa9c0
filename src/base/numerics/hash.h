#pragma once

#include <cstdint>
#include <span>

namespace isotrain {

/// XXH3, for data on the host. Pass one hash as the seed of the next to cover several pieces.
std::uint64_t hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed = 0);

template <class Contiguous>
std::uint64_t hash_of(const Contiguous& values, std::uint64_t seed = 0) {
  return hash_bytes(std::as_bytes(std::span(values)), seed);
}

}  // namespace isotrain
