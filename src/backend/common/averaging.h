#pragma once

#include <algorithm>

#include "ir/ops/average_pool.h"

namespace isotrain {

/// Which pixels an `AveragePool` or its gradient adds for each of its results, and in what order.
class Averaging {
 public:
  Averaging(const AveragePool& op, const Shape& from, const Shape& to)
      : down_(op, from.h, to.h), across_(op, from.w, to.w) {}

  /// Calls `visit(pixel read, its share)`.
  template <class Visit>
  constexpr void for_each_term(int pixel, Visit visit) const {
    const int column = pixel % across_.results;
    const int row = pixel / across_.results % down_.results;
    const int sample = pixel / across_.results / down_.results;
    const Range rows = down_.terms(row);
    const Range columns = across_.terms(column);
    for (int i = rows.begin; i < rows.end; ++i) {
      for (int j = columns.begin; j < columns.end; ++j) {
        visit((sample * down_.sources + i) * across_.sources + j,
              1 / static_cast<float>(down_.divisor(row, i) * across_.divisor(column, j)));
      }
    }
  }

 private:
  struct Side {
    Side(const AveragePool& op, int64_t from, int64_t to)
        : sources(static_cast<int>(from)),
          results(static_cast<int>(to)),
          size(static_cast<int>(op.window.size)),
          stride(static_cast<int>(op.window.stride)),
          padding(static_cast<int>(op.window.padding)),
          counted_padding(op.counts_padding ? padding : 0),
          is_gradient(op.is_gradient) {}

    /// The pixels of one window, with up to `margin` pixels of padding at each end.
    constexpr Range window(int index, int margin) const {
      const int pixels = is_gradient ? results : sources;
      const int windows = is_gradient ? sources : results;
      if (size == 0)
        return {index * pixels / windows, ((index + 1) * pixels + windows - 1) / windows};
      const int start = index * stride - padding;
      return {std::max(start, -margin), std::min(start + size, pixels + margin)};
    }

    constexpr Range terms(int result) const {
      if (!is_gradient) return window(result, 0);
      if (size == 0)
        return {result * sources / results, ((result + 1) * sources + results - 1) / results};
      return {std::max(result + padding - size + stride, 0) / stride,
              std::min((result + padding) / stride + 1, sources)};
    }

    constexpr int divisor(int result, int term) const {
      return window(is_gradient ? term : result, counted_padding).size();
    }

    int sources, results, size, stride, padding, counted_padding;
    bool is_gradient;
  };

  Side down_, across_;
};

}  // namespace isotrain
