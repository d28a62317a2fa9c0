#include "backend/cpu/tap_tables.h"

#include <bit>

namespace isotrain::cpu {

TapWalk::TapWalk(const Conv& conv, const Conv::Shapes& shapes, const float* own, const float* other,
                 Workspace& workspace)
    : own_shape_(conv.pass == Conv::Pass::InputGradient ? shapes.x : shapes.y),
      other_shape_(conv.pass == Conv::Pass::InputGradient ? shapes.y : shapes.x),
      own_(own),
      other_(other),
      step_(conv.pass == Conv::Pass::InputGradient ? conv.window.stride : 1),
      other_step_(conv.window.stride / step_),
      samples_at_once_(step_ > 1 ? 1 : shapes.y.n),
      zeros_(workspace.take<float>(shapes.x.c)),
      unused_(conv.pass == Conv::Pass::WeightGradient ? zeros_
                                                      : workspace.take<float>(shapes.x.c)) {
  std::fill_n(zeros_, shapes.x.c, 0.0F);
  const auto size = static_cast<int>(conv.window.size);
  const int64_t sign = conv.pass == Conv::Pass::InputGradient ? -1 : 1;
  for (int64_t top = 0; top < std::min(step_, own_shape_.h); ++top) {
    for (int64_t left = 0; left < std::min(step_, own_shape_.w); ++left) {
      const int first = count_of(order_);
      for (int tap = 0; tap < size * size; ++tap) {
        const int64_t down = top + sign * (tap / size - conv.window.padding);
        const int64_t across = left + sign * (tap % size - conv.window.padding);
        if (down % step_ != 0 || across % step_ != 0) continue;
        order_.push_back(tap);
        distances_.push_back({down / step_, across / step_});
      }
      classes_.push_back({top, left, ceil_div(own_shape_.h - top, step_),
                          ceil_div(own_shape_.w - left, step_), first, count_of(order_) - first});
    }
  }
  for (TapTable& table : tables_) {
    const int64_t rows = 1 + round_up(size * size, kTapsAtOnce);
    table.own = workspace.take<PixelRow>(rows);
    for (PixelRow& row : std::span(table.own, rows)) row.fill(zeros_);
  }
}

void TapWalk::fill(TapTable& table) {
  const Class& own = classes_[class_];
  table = {0, table.own, {table.own + 1, static_cast<size_t>(own.taps)}, own.first_tap};
  // Of each pixel's counterpart in the other image.
  std::array<int64_t, kPixelsAtOnce> rows{};
  std::array<int64_t, kPixelsAtOnce> columns{};
  std::array<int64_t, kPixelsAtOnce> addresses{};
  const int64_t height = other_shape_.h;
  const int64_t width = other_shape_.w;
  const int64_t pixel_bytes = other_shape_.c * 4;
  rows.fill(std::numeric_limits<int>::min());
  table.own->fill(unused_);
  for (bool goes_on = sample_ < own_shape_.n; goes_on && table.pixels < kPixelsAtOnce;) {
    const int i = table.pixels++;
    (*table.own)[i] = own_ + ((sample_ * own_shape_.h + own.top + row_ * step_) * own_shape_.w +
                              own.left + column_ * step_) *
                                 own_shape_.c;
    rows[i] = row_ * other_step_;
    columns[i] = column_ * other_step_;
    addresses[i] = std::bit_cast<int64_t>(other_) +
                   ((sample_ * height + rows[i]) * width + columns[i]) * pixel_bytes;
    if (++column_ < own.width) continue;
    column_ = 0;
    if (++row_ < own.height) continue;
    row_ = 0;
    class_ = (class_ + 1) % classes_.size();
    if (class_ == 0) ++sample_;
    goes_on = sample_ % samples_at_once_ != 0;
  }
  const auto zeros = std::bit_cast<int64_t>(zeros_);
  for (int tap = 0; tap < own.taps; ++tap) {
    const int64_t down = distances_[own.first_tap + tap][0];
    const int64_t across = distances_[own.first_tap + tap][1];
    const int64_t distance = (down * width + across) * pixel_bytes;
    std::array<int64_t, kPixelsAtOnce> found;
    for (int i = 0; i < kPixelsAtOnce; ++i) {
      const int64_t row = rows[i] + down;
      const int64_t column = columns[i] + across;
      const bool is_outside = (row | column | (height - 1 - row) | (width - 1 - column)) < 0;
      found[i] = is_outside ? zeros : addresses[i] + distance;
    }
    table.taps[tap] = std::bit_cast<PixelRow>(found);
  }
}

}  // namespace isotrain::cpu
