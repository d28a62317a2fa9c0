#include "backend/cuda/divisor.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

namespace isotrain::cuda {
namespace {

TEST(Divisor, DividesExactlyOverItsWholeRange) {
  constexpr int kLargest = std::numeric_limits<int>::max();
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const int divisor =
        trial < 3000 ? trial + 1 : 1 + static_cast<int>(random() % kLargest >> random() % 31);
    const int multiple = kLargest / divisor * divisor;
    for (const int number : {0, divisor - 1, divisor, multiple - 1, multiple, kLargest,
                             static_cast<int>(random() % kLargest)}) {
      const auto [quotient, remainder] = Divisor(divisor).divide(number);
      ASSERT_EQ(std::pair(quotient, remainder), std::pair(number / divisor, number % divisor))
          << number << " / " << divisor;
    }
  }
}

}  // namespace
}  // namespace isotrain::cuda
