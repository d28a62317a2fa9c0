#include "backend/cpu/onednn.h"
#include "backend/cpu/special_convs.h"
#include "compiler/scratch/workspace.h"

namespace isotrain::cpu {

namespace {

/// A pixel of x and one of y, within a sample.
using Pairs = std::vector<std::pair<int64_t, int64_t>>;

/// For each tap of the window, the pixels that it joins.
std::vector<Pairs> pairs_by_tap(const ConvParams& window, const Shape& x, const Shape& y) {
  std::vector<Pairs> taps(window.size * window.size);
  for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
    for (int64_t out = 0; out < y.h * y.w; ++out) {
      const int64_t i = out / y.w * window.stride - window.padding + tap / window.size;
      const int64_t j = out % y.w * window.stride - window.padding + tap % window.size;
      if (i >= 0 && i < x.h && j >= 0 && j < x.w) taps[tap].emplace_back(i * x.w + j, out);
    }
  }
  return taps;
}

/// A matrix product for each tap, over the rows that it joins, gathered into the workspace.
class TapGemms {
 public:
  TapGemms(const Conv& op, const Signature& tiles, std::vector<Pairs> taps)
      : pass_(op.pass),
        x_(op.shapes(tiles).x),
        y_(op.shapes(tiles).y),
        taps_(std::move(taps)),
        depth_(std::ssize(taps_) * x_.c),
        most_rows_(workspace_bytes(op, tiles, DeviceKind::Cpu) / flat(x_.c + y_.c).bytes()) {}

  void operator()(const Addresses& at) const {
    auto* result = reinterpret_cast<float*>(at.outputs[0]);
    if (pass_ != Conv::Pass::WeightGradient)
      std::fill_n(result, (pass_ == Conv::Pass::Forward ? y_ : x_).elements(), 0.0F);
    for (int64_t tap = 0; tap < std::ssize(taps_); ++tap) {
      const int64_t rows = x_.n * std::ssize(taps_[tap]);
      for (int64_t first = 0; first < rows; first += most_rows_)
        multiply_rows(at, tap, first, std::min(most_rows_, rows - first));
      for (int64_t out = 0; pass_ == Conv::Pass::WeightGradient && rows == 0 && out < y_.c; ++out)
        std::fill_n(result + out * depth_ + tap * x_.c, x_.c, 0.0F);
    }
  }

 private:
  void multiply_rows(const Addresses& at, int64_t tap, int64_t first, int64_t rows) const {
    auto* result = reinterpret_cast<float*>(at.outputs[0]);
    auto* x_rows = reinterpret_cast<float*>(at.workspace);
    float* y_rows = x_rows + rows * x_.c;
    const auto offset = [&](const Shape& of, int64_t row) {
      const Pairs& pairs = taps_[tap];
      const auto [in_x, in_y] = pairs[(first + row) % std::ssize(pairs)];
      return ((first + row) / std::ssize(pairs) * of.h * of.w + (&of == &x_ ? in_x : in_y)) * of.c;
    };
    const auto gather = [&](int input, const Shape& of, float* room) {
      for (int64_t row = 0; row < rows; ++row)
        std::copy_n(reinterpret_cast<const float*>(at.inputs[input]) + offset(of, row), of.c,
                    room + row * of.c);
      return Matrix{room, of.c};
    };
    const auto add_back = [&](const Shape& of, const float* room) {
      for (int64_t row = 0; row < rows; ++row) {
        float* into = result + offset(of, row);
        std::transform(into, into + of.c, room + row * of.c, into, std::plus());
      }
    };
    const Matrix weight{reinterpret_cast<const float*>(at.inputs[1]) + tap * x_.c, depth_};
    if (pass_ == Conv::Pass::Forward) {
      multiply({rows, y_.c, x_.c}, gather(0, x_, x_rows), weight.transpose(), y_rows, y_.c);
      add_back(y_, y_rows);
    } else if (pass_ == Conv::Pass::InputGradient) {
      multiply({rows, x_.c, y_.c}, gather(0, y_, y_rows), weight, x_rows, x_.c);
      add_back(x_, x_rows);
    } else {
      multiply({y_.c, x_.c, rows}, gather(0, y_, y_rows).transpose(), gather(1, x_, x_rows),
               result + tap * x_.c, depth_, 1, first > 0);
    }
  }

  Conv::Pass pass_;
  Shape x_, y_;
  std::vector<Pairs> taps_;
  int64_t depth_;
  int64_t most_rows_;
};

}  // namespace

Launch convolution_by_taps(const Conv& op, const Signature& tiles) {
  constexpr int64_t kMostPixels = 16;
  const auto [x, weight, y] = op.shapes(tiles);
  if (op.window.padding == 0 || y.h * y.w > kMostPixels || x.c < 16) return {};
  std::vector<Pairs> taps = pairs_by_tap(op.window, x, y);
  int64_t useful = 0;
  for (const Pairs& pairs : taps) useful += std::ssize(pairs);
  if (4 * useful > 3 * std::ssize(taps) * y.h * y.w) return {};
  return TapGemms(op, tiles, std::move(taps));
}

}  // namespace isotrain::cpu
