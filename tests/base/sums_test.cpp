#include <gtest/gtest.h>

#include <random>

#include "base/numerics/fixed_point.h"
#include "base/numerics/pages.h"
#include "base/numerics/wide_sum.h"

namespace isotrain {
namespace {

TEST(FixedPoint, RoundsAsLlrintOverTheWholeRange) {
  const auto limit = std::bit_cast<uint32_t>(static_cast<float>(kFixedPointRange));
  int64_t wrong = 0;
  for (uint32_t bits = 0; bits < limit; bits += 97) {
    for (const float value : {std::bit_cast<float>(bits), -std::bit_cast<float>(bits)}) {
      wrong += static_cast<int64_t>(to_fixed(value)) == std::llrint(value * 0x1p44) ? 0 : 1;
    }
  }
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(to_fixed(std::bit_cast<float>(limit - 1)), 0x7FFFFF8000000000U);
}

TEST(FixedPoint, BreaksTiesToEven) {
  EXPECT_EQ(to_fixed(0.5F * 0x1p-44F), 0U);
  EXPECT_EQ(to_fixed(1.5F * 0x1p-44F), 2U);
  EXPECT_EQ(to_fixed(2.5F * 0x1p-44F), 2U);
  EXPECT_EQ(static_cast<int64_t>(to_fixed(-1.5F * 0x1p-44F)), -2);
}

TEST(FixedPoint, ConvertsBackWithOneRounding) {
  // Just above a tie between two floats; a double would first round it onto the tie.
  const int64_t sum = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  EXPECT_EQ(from_fixed(sum), 0x1.000002p16F);
}

TEST(FixedPoint, TermsBelowTheLimitCannotOverflow) {
  for (const int64_t terms : {1, 2, 3, 7, 100, 16385}) {
    const auto largest =
        static_cast<int64_t>(to_fixed(std::nextafter(gradient_limit(terms), 0.0F)));
    EXPECT_LE(largest, std::numeric_limits<int64_t>::max() / terms);
    EXPECT_GT(largest, std::numeric_limits<int64_t>::max() / terms / 1001 * 1000);
  }
}

TEST(WideSum, KeepsSmallTermsBesideHugeOnes) {
  for (const double small : {1e-20, -1e-20, 3.25, -0x1p-128}) {
    WideSum sum;
    for (const double term : {1e28, small, -1e28}) sum.add(term);
    EXPECT_DOUBLE_EQ(sum.value(), small);
  }
}

TEST(WideSum, CanBeKeptWordByWord) {
  std::mt19937_64 random(1);
  for (int exponent = -200; exponent < 110; ++exponent) {
    const double term = std::ldexp(std::uniform_real_distribution<double>(-2, 2)(random), exponent);
    WideSum sum;
    sum.add(term);
    const auto words = std::bit_cast<std::array<int64_t, WideSum::kWords>>(sum);
    for (int word = 0; word < WideSum::kWords; ++word)
      ASSERT_EQ(WideSum::addition_to(word, term), words[word]) << term << ", word " << word;
  }
}

TEST(WideSum, IgnoresOrderAndGrouping) {
  std::mt19937 random(1);
  std::vector<double> terms(1000);
  long double exact = 0;
  for (double& term : terms) {
    term =
        std::ldexp(static_cast<double>(random()) - 0x1p31, static_cast<int>(random() % 150) - 100);
    exact += term;
  }
  WideSum whole;
  for (const double term : terms) whole.add(term);
  std::ranges::shuffle(terms, random);
  std::array<WideSum, 3> parts;
  for (const double term : terms) parts.at(random() % 3).add(term);
  parts[2].merge(parts[0]);
  parts[1].merge(parts[2]);
  EXPECT_EQ(parts[1].value(), whole.value());
  EXPECT_DOUBLE_EQ(whole.value(), static_cast<double>(exact));
}

TEST(WideSum, IsNaNAfterATermItCannotHold) {
  for (const double term : {0x1p96, -std::numeric_limits<double>::infinity(), std::nan("")}) {
    WideSum sum;
    sum.add(term);
    WideSum other;
    other.merge(sum);
    EXPECT_TRUE(std::isnan(other.value()));
  }
}

TEST(PageDigest, SeesEveryBitAndThePlace) {
  std::array<float, kPageElements> page{};
  const uint64_t zeros = page_digest(page.data(), 7);
  EXPECT_NE(page_digest(page.data(), 8), zeros);
  std::vector<uint64_t> digests{zeros};
  for (float& element : page) {
    for (uint32_t bit = 0; bit < 32; ++bit) {
      element = std::bit_cast<float>(1U << bit);
      digests.push_back(page_digest(page.data(), 7));
    }
    element = 0;
  }
  std::ranges::sort(digests);
  EXPECT_EQ(std::ranges::adjacent_find(digests), digests.end());
}

}  // namespace
}  // namespace isotrain
