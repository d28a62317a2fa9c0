#include "base/numerics/elementary.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace isotrain {
namespace {

constexpr double kUnit = 0x1p-52;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double error_of(double value, long double exact) {
  return static_cast<double>(std::abs((value - exact) / exact));
}

TEST(Elementary, AreWithinAFewUnitsOfLongDoubleResults) {
  std::mt19937_64 random(1);
  const auto between = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  for (int i = 0; i < 20000; ++i) {
    const double x = between(-700, 700);
    ASSERT_LE(error_of(portable::exp(x), std::exp(static_cast<long double>(x))), 2 * kUnit) << x;
    const double y = i % 2 == 0 ? std::exp(between(-740, 700)) : between(0.5, 2);
    ASSERT_LE(error_of(portable::log(y), std::log(static_cast<long double>(y))), 2 * kUnit) << y;
    const double base = between(0.01, 2);
    const double power = i % 2 == 0 ? between(-3, 3) : i % 9;
    ASSERT_LE(error_of(portable::pow(base, power), std::pow(static_cast<long double>(base), power)),
              32 * kUnit);
    const double half_turns = between(-4, 4);
    const long double angle = half_turns * std::numbers::pi_v<long double>;
    ASSERT_NEAR(portable::at_half_turns(half_turns).cos, std::cos(angle), kUnit) << half_turns;
    ASSERT_NEAR(portable::at_half_turns(half_turns).sin, std::sin(angle), kUnit) << half_turns;
  }
}

TEST(Elementary, AreExactWhereSchedulesBeginAndEnd) {
  EXPECT_EQ(portable::at_half_turns(0).cos, 1);
  EXPECT_EQ(portable::at_half_turns(0.5).cos, 0);
  EXPECT_EQ(portable::at_half_turns(1).cos, -1);
  EXPECT_EQ(portable::pow(0, 0), 1);
  EXPECT_EQ(portable::pow(0, 1.5), 0);
  EXPECT_EQ(portable::pow(1, 1.5), 1);
  EXPECT_EQ(portable::pow(0.3, 1), 0.3);
  EXPECT_EQ(portable::pow(2, 40), 0x1p40);
  EXPECT_EQ(portable::log(1), 0);
  EXPECT_EQ(portable::exp(0), 1);
}

TEST(Elementary, KeepWhatIsNotFinite) {
  EXPECT_EQ(portable::exp(-kInfinity), 0);
  EXPECT_EQ(portable::exp(1000), kInfinity);
  EXPECT_EQ(portable::log(0), -kInfinity);
  EXPECT_EQ(portable::log(kInfinity), kInfinity);
  EXPECT_TRUE(std::isnan(portable::log(-1)));
  EXPECT_TRUE(std::isnan(portable::log(NAN)));
  EXPECT_TRUE(std::isnan(portable::exp(NAN)));
}

}  // namespace
}  // namespace isotrain
