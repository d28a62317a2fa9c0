#pragma once

#include <array>
#include <bit>

#include "base/integers.h"

namespace isotrain {

// Parameters are stored in pages that the job alone fixes. Whatever is summed over all
// parameters is summed in a fixed order inside a page and exactly across pages.

inline constexpr int64_t kPageElements = 128;

/// Tells a kernel what one of the pages in front of it is.
struct PageTag {
  uint32_t id = 0;  ///< its place among all the model's pages; in THOR's factors, 0 in A and 1 in G
  uint32_t counted : 1 =
      0;  ///< 1 on exactly one of the ranks that hold it, 0 elsewhere and on padding
  uint32_t no_decay : 1 = 0;
  uint32_t is_matrix : 1 = 0;  ///< which Muon orthogonalizes
  uint32_t parameter : 29 = 0;
};

/// A page's squares are summed in this many lanes, each of which takes every eighth element.
inline constexpr int kNormLanes = 8;

constexpr double join_lanes(const std::array<double, kNormLanes>& lanes) {
  return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) +
         ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
}

constexpr double page_squared_norm(const float* values) {
  std::array<double, kNormLanes> lanes{};
  for (int64_t i = 0; i < kPageElements; i += kNormLanes) {
    for (int lane = 0; lane < kNormLanes; ++lane) {
      const double value = values[i + lane];
      lanes[lane] += value * value;
    }
  }
  return join_lanes(lanes);
}

/// What element `index` adds to its page's digest, modulo 2^64.
constexpr uint64_t digest_term(float value, uint32_t index) {
  const uint32_t key = (2 * index + 1) * 0x9E3779B1U;
  uint32_t word = (std::bit_cast<uint32_t>(value) ^ key) * 0x85EBCA6BU;
  word ^= word >> 15U;
  return uint64_t{word} * key;
}

constexpr uint64_t finish_digest(uint64_t terms, uint32_t id) {
  uint64_t sum = terms + (uint64_t{id} + 1) * 0x9E3779B97F4A7C15;
  // The finalizer of SplitMix64 (Steele, Lea and Flood, 2014).
  sum = (sum ^ (sum >> 30U)) * 0xBF58476D1CE4E5B9;
  sum = (sum ^ (sum >> 27U)) * 0x94D049BB133111EB;
  return sum ^ (sum >> 31U);
}

/// A hash of a page's bits and identity. The digest of a model is the sum of its pages' digests
/// modulo 2^64. Every step is invertible in one element, so changing one always shows.
constexpr uint64_t page_digest(const float* values, uint32_t id) {
  uint64_t terms = 0;
  for (uint32_t i = 0; i < kPageElements; ++i) terms += digest_term(values[i], i);
  return finish_digest(terms, id);
}

}  // namespace isotrain
