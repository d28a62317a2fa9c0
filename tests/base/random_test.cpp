#include "base/numerics/random.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "base/numerics/philox.h"

namespace isotrain {
namespace {

// The known answers that its authors publish with Random123.
TEST(Philox, GivesThePublishedWords) {
  using Words = std::array<uint32_t, 4>;
  EXPECT_EQ(philox({}, {}), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(philox({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}),
            (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(RandomField, EveryCoordinateMatters) {
  const RandomField field{1, Purpose::Shuffle, 2, 3};
  const std::set all{field.bits(4),
                     field.bits(5),
                     field.bits(4 + (uint64_t{1} << 32U)),
                     RandomField{1 + (int64_t{1} << 32), Purpose::Shuffle, 2, 3}.bits(4),
                     RandomField{1, Purpose::Holdout, 2, 3}.bits(4),
                     RandomField{1, Purpose::Shuffle, 3, 3}.bits(4),
                     RandomField{1, Purpose::Shuffle, 2, 4}.bits(4)};
  EXPECT_EQ(all.size(), 7U);
  EXPECT_TRUE(all.contains(field.bits(4)));
}

TEST(RandomField, HasTheStatedMoments) {
  const RandomField field{0, Purpose::InitialWeights};
  std::vector<float> values(200001);
  const auto moment = [&](int power) {
    double sum = 0;
    for (const float value : values) sum += std::pow(value, power);
    return sum / static_cast<double>(values.size());
  };
  // Five standard errors, given the standard deviation of one term.
  const double errors = 5 / std::sqrt(values.size());
  field.fill_normal(values, 2);
  EXPECT_NEAR(moment(1), 0, 2 * errors);
  EXPECT_NEAR(moment(2), 4, 4 * std::sqrt(2) * errors);
  EXPECT_NEAR(moment(4), 48, 16 * std::sqrt(96) * errors);
  field.fill_uniform(values, 3);
  EXPECT_NEAR(moment(1), 0, std::sqrt(3) * errors);
  EXPECT_NEAR(moment(2), 3, std::sqrt(7.2) * errors);
}

}  // namespace
}  // namespace isotrain
