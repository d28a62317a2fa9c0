#if defined(ISOTRAIN_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_TRANSPOSE_INL_H
#undef ISOTRAIN_TRANSPOSE_INL_H
#else
#define ISOTRAIN_TRANSPOSE_INL_H
#endif

#include "backend/cpu/vectors/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

/// Four floats from each of the rows `first`, `first` + 4, and so on.
template <int N>
HWY_INLINE Vector<N> quads(const float* const* first, int64_t column) {
  if constexpr (N == 4) {
    return load<4>(*first + column);
  } else {
    return hn::Combine(Lanes<N>(), quads<N / 2>(first + N / 2, column),
                       quads<N / 2>(first, column));
  }
}

/// Turns `length` floats of each of a vector's number of rows into as many vectors.
HWY_INLINE void transpose_rows(const float* const* rows, int64_t length, float* to,
                               int64_t stride) {
  const Lanes<kLanes> floats;
  const hn::Repartition<uint64_t, Lanes<kLanes>> pairs;
  int64_t column = 0;
  for (; column + 4 <= length; column += 4, to += 4 * stride) {
    const Vector<> a = quads<kLanes>(rows, column), b = quads<kLanes>(rows + 1, column);
    const Vector<> c = quads<kLanes>(rows + 2, column), d = quads<kLanes>(rows + 3, column);
    const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(floats, a, b));
    const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(floats, a, b));
    const auto cd_low = hn::BitCast(pairs, hn::InterleaveLower(floats, c, d));
    const auto cd_high = hn::BitCast(pairs, hn::InterleaveUpper(floats, c, d));
    store(to, hn::BitCast(floats, hn::InterleaveLower(pairs, ab_low, cd_low)));
    store(to + stride, hn::BitCast(floats, hn::InterleaveUpper(pairs, ab_low, cd_low)));
    store(to + 2 * stride, hn::BitCast(floats, hn::InterleaveLower(pairs, ab_high, cd_high)));
    store(to + 3 * stride, hn::BitCast(floats, hn::InterleaveUpper(pairs, ab_high, cd_high)));
  }
  for (; column < length; ++column, to += stride) {
    for (int i = 0; i < kLanes; ++i) to[i] = rows[i][column];
  }
}

/// Transposes a `rows` x `columns` matrix whose rows start at `row(i)`. The rows of the result are
/// `stride` apart, and are padded to whole vectors with copies of their last element.
template <class Row>
HWY_INLINE void transpose(Row row, int64_t rows, int64_t columns, float* to, int64_t stride) {
  for (int64_t first = 0; first < rows; first += kLanes) {
    std::array<const float*, kLanes> starts;
    for (int i = 0; i < kLanes; ++i) starts[i] = row(std::min(first + i, rows - 1));
    transpose_rows(starts.data(), columns, to + first, stride);
  }
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
