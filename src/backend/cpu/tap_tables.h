#pragma once

#include <span>
#include <vector>

#include "backend/common/kernel_table.h"
#include "ir/scratch/grouped_conv.h"

namespace isotrain::cpu {

/// Where the channels of some pixels start.
using PixelRow = std::array<const float*, kPixelsAtOnce>;

/// Some pixels of one image of a convolution, and for each tap those of the other that it joins
/// them to. The padding is a row of zeros, as are all pixels past the last.
struct TapTable {
  /// Where the own image is what is computed.
  float* result(int pixel) const { return const_cast<float*>((*own)[pixel]); }

  int pixels = 0;
  PixelRow* own = nullptr;
  std::span<PixelRow> taps = {};
  int first_tap = 0;  ///< in `TapWalk::order`
};

/// Walks over the pixels of y, or for an input gradient over those of x. A stride sorts the latter
/// into classes, each of which has taps of its own.
class TapWalk {
 public:
  /// `own` and `other` are the two images.
  TapWalk(const Conv& conv, const Conv::Shapes& shapes, const float* own, const float* other,
          Workspace& workspace);

  /// The window's taps, class by class.
  const std::vector<int>& order() const { return order_; }

  /// Calls `visit(table, the next table)`. A weight gradient's are whole, but for the last, and
  /// have rows of zeros up to a multiple of `kTapsAtOnce`.
  template <class Visit>
  void for_each(Visit visit) {
    fill(tables_[0]);
    for (size_t i = 0; tables_[i].pixels > 0; i = 1 - i) {
      fill(tables_[1 - i]);
      visit(tables_[i], tables_[1 - i]);
    }
  }

 private:
  /// Every `step_`th pixel from a corner on.
  struct Class {
    int64_t top, left, height, width;
    int first_tap, taps;
  };

  void fill(TapTable& table);

  Shape own_shape_, other_shape_;
  const float *own_, *other_;
  int64_t step_, other_step_;
  int64_t samples_at_once_;
  std::vector<int> order_;
  std::vector<std::array<int64_t, 2>> distances_;  ///< down and across, for each of `order_`
  std::vector<Class> classes_;
  float *zeros_, *unused_;
  std::array<TapTable, 2> tables_;
  // What comes next.
  size_t class_ = 0;
  int64_t sample_ = 0, row_ = 0, column_ = 0;
};

}  // namespace isotrain::cpu
