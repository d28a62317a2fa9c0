#define HWY_TARGET_INCLUDE "backend/cpu/narrow_product.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

// The products of a layer with many pixels and few channels. Its weight stays in the first-level
// cache while the pixels stream by, so that packing and blocking would only take time.

namespace {

constexpr int64_t kMostWeights = 2560;
constexpr int64_t kMostChannels = kRun;
constexpr int64_t kPixelsOfPiece = 6 * ProductScratch::kPackedStrips;

// Sums that have no other place lie in the room of the packed left factor.
static_assert(std::max(kMostWeights, 6 * kMostChannels) <= ProductScratch::kStripStride);

float* own_sums(const Gemm& product, std::byte* room) {
  return reinterpret_cast<float*>(room) + ProductScratch(product.size).right;
}

void finish(const Gemm& product, int64_t first, int64_t rows, const Rows<float>& sums) {
  for (int64_t i = 0; product.epilogue.finish && i < rows; ++i)
    product.epilogue.finish(first + i, 0, product.size.columns, sums.row(i));
}

/// Rows of a matrix. One that is absent gives none.
Ahead rows_ahead(const Matrix& matrix, int64_t first, int64_t rows) {
  return matrix.data != nullptr ? Ahead{matrix.row(first), rows * matrix.stride} : Ahead{};
}

/// The pixels are the result's rows.
void multiply_pixels(const Gemm& p, std::byte* room) {
  const int64_t columns = p.size.columns;
  Matrix weight = p.b;
  if (p.b.transposed) {
    auto* turned = reinterpret_cast<float*>(room);
    weight = {turned, round_up(columns, kLanes)};
    transpose([&](int64_t i) { return p.b.row(i); }, columns, p.size.depth, turned, weight.stride);
  }
  const auto touched = [&](int i) {
    return Matrix{static_cast<const float*>(p.epilogue.touched[i].data),
                  p.epilogue.touched[i].stride};
  };
  const Matrix written = p.c.data != nullptr ? Matrix{p.c.data, p.c.stride} : touched(1);
  for (auto [first, end] = p.part.of(p.size.rows, 4); first < end; first += kPixelsOfPiece) {
    const int64_t rows = std::min(kPixelsOfPiece, end - first);
    const int64_t next = first + rows;
    // A stream asks for too few lines to cover a wide result by itself.
    const int64_t half = touched(0).data != nullptr ? rows : rows / 2;
    const Rows<float> sums = p.c.data != nullptr ? Rows<float>{p.c.row(first), p.c.stride}
                                                 : Rows<float>{own_sums(p, room), columns};
    multiply({rows,
              columns,
              p.size.depth,
              p.a.row(first),
              p.a.stride,
              1,
              weight.data,
              weight.stride,
              sums.data,
              sums.stride,
              p.accumulate,
              {rows_ahead(p.a, next, rows), rows_ahead(written, next, half),
               half < rows ? rows_ahead(written, next + half, half)
                           : rows_ahead(touched(0), next, rows)}});
    finish(p, first, rows, sums);
  }
}

/// The pixels are the terms of a weight's gradient.
void sum_over_pixels(const Gemm& p, std::byte* room) {
  const auto [first, end] = p.part.of(p.size.rows, 4);
  if (first == end) return;
  const Rows<float> sums = p.c.data != nullptr ? Rows<float>{p.c.row(first), p.c.stride}
                                               : Rows<float>{own_sums(p, room), p.size.columns};
  for (int64_t term = 0; term < p.size.depth; term += kRun) {
    const int64_t next = term + kRun;
    multiply({end - first,
              p.size.columns,
              std::min(kRun, p.size.depth - term),
              p.a.row(term) + first,
              1,
              p.a.stride,
              p.b.row(term),
              p.b.stride,
              sums.data,
              sums.stride,
              p.accumulate || term > 0,
              {rows_ahead(p.a, next, kRun / 2), rows_ahead(p.a, next + kRun / 2, kRun / 2),
               rows_ahead(p.b, next, kRun)}});
  }
  finish(p, first, end - first, sums);
}

}  // namespace

bool is_narrow(const Gemm& product) {
  const auto [rows, columns, depth] = product.size;
  const int64_t channels = product.a.transposed ? rows : depth;
  return product.second_run == nullptr && product.a.picked == nullptr &&
         product.b.picked == nullptr && product.c.picked == nullptr && depth > 0 && columns > 0 &&
         columns % 8 == 0 && std::max(channels, columns) <= kMostChannels &&
         channels * columns <= kMostWeights;
}

void multiply_narrow(const Gemm& product, std::byte* room) {
  product.a.transposed ? sum_over_pixels(product, room) : multiply_pixels(product, room);
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
