#include <gtest/gtest.h>

#include <numeric>

#include "ir/builder.h"

namespace isotrain {
namespace {

TEST(SliceWidths, AreWholeUnitsAsEvenAsTheyGo) {
  using Widths = std::vector<int64_t>;
  EXPECT_EQ(Builder(Mode::Training, {2}).slice_widths(192, 64), (Widths{128, 64}));
  EXPECT_EQ(Builder(Mode::Training, {4}).slice_widths(51, 8), (Widths{16, 16, 8, 11}));
  EXPECT_EQ(Builder(Mode::Training, {4}).slice_widths(31, 8), Widths{});
  EXPECT_EQ(Builder(Mode::Training, {1}).slice_widths(64, 8), Widths{});
}

std::vector<float> slice_of_counting(const Parameter& parameter, int slice) {
  std::vector<float> logical(parameter.shape.elements());
  std::iota(logical.begin(), logical.end(), 0.0F);
  std::vector<float> stored(parameter.tile(slice).elements());
  parameter.extract(slice, logical, stored);
  return stored;
}

TEST(Parameter, TakesItsHeadsFromQueriesKeysAndValues) {
  const Parameter qkv{"qkv", {9, 1}, {.n = 9}, {CutAxis::Rows, {2, 1}, 3}, {}};
  EXPECT_EQ(slice_of_counting(qkv, 0), (std::vector<float>{0, 1, 3, 4, 6, 7}));
  EXPECT_EQ(slice_of_counting(qkv, 1), (std::vector<float>{2, 5, 8}));
}

TEST(Parameter, StoresAConvolutionChannelsLast) {
  const Parameter weight{"conv", {2, 3, 1, 2}, {2, 1, 2, 3}, {CutAxis::Columns, {1, 2}}, {}};
  EXPECT_EQ(slice_of_counting(weight, 1), (std::vector<float>{2, 4, 3, 5, 8, 10, 9, 11}));
  std::vector<float> logical(12);
  for (const int slice : {0, 1}) weight.insert(slice, slice_of_counting(weight, slice), logical);
  EXPECT_EQ(logical, (std::vector<float>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
}

}  // namespace
}  // namespace isotrain
