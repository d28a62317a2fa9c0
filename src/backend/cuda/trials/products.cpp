// The trials of products and convolutions.
//
// Each factor repeats the Legendre symbols of a prime over its elements, as they lie in memory.
// Those are 0, 1 and -1, so every sum is exact in fp32, in any order. They cancel over a period, so
// a sum of any length stays small enough for 16 bits to show a single missing term. And an element
// of the result depends only on where its terms start within the two periods, so a small table has
// the values of all.

#include <array>

#include "backend/cuda/trials/bench.h"
#include "backend/cuda/trials/trials.h"
#include "base/numerics/rounding.h"

namespace isotrain::cuda {

namespace {

constexpr int kLeftPeriod = 43;
constexpr int kRightPeriod = 47;

template <int kPrime>
constexpr std::array<float, kPrime> legendre_symbols() {
  std::array<float, kPrime> symbols{};
  symbols.fill(-1);
  for (int root = 0; root < kPrime; ++root) symbols[root * root % kPrime] = root == 0 ? 0 : 1;
  return symbols;
}

constexpr auto kLeftFactor = legendre_symbols<kLeftPeriod>();
constexpr auto kRightFactor = legendre_symbols<kRightPeriod>();

/// A number for each pair of places in the two periods.
class PhaseTable {
 public:
  float& at(int64_t left, int64_t right) {
    return values_[left % kLeftPeriod][right % kRightPeriod];
  }
  float at(int64_t left, int64_t right) const {
    return values_[left % kLeftPeriod][right % kRightPeriod];
  }

  /// This table counts a sum's terms by the elements that they multiply. The result has that sum
  /// for each pair of distances by which all those elements may be moved.
  PhaseTable sums() const {
    PhaseTable by_right;
    for (int left = 0; left < kLeftPeriod; ++left) {
      for (int right = 0; right < kRightPeriod; ++right) {
        for (int moved = 0; values_[left][right] != 0 && moved < kRightPeriod; ++moved)
          by_right.at(left, moved) +=
              values_[left][right] * kRightFactor[(right + moved) % kRightPeriod];
      }
    }
    PhaseTable by_both;
    for (int left = 0; left < kLeftPeriod; ++left) {
      for (int moved = 0; moved < kLeftPeriod; ++moved) {
        const float factor = kLeftFactor[(left + moved) % kLeftPeriod];
        for (int right = 0; right < kRightPeriod; ++right)
          by_both.values_[moved][right] += factor * by_right.values_[left][right];
      }
    }
    return by_both;
  }

 private:
  std::array<std::array<float, kRightPeriod>, kLeftPeriod> values_{};
};

/// By the elements at which they start. The steps lead from one term to the next.
PhaseTable dot_products(int64_t terms, int64_t left_step, int64_t right_step) {
  PhaseTable counts;
  for (int64_t term = 0; term < terms; ++term) ++counts.at(term * left_step, term * right_step);
  return counts.sums();
}

/// Compares a result line by line. Lines with the same key have the same values.
class ExpectedLines {
 public:
  using Key = std::vector<int>;

  ExpectedLines(TrialBench& bench, const Shape& shape, const std::byte* memory, int64_t length)
      : result_(bench.fetch(shape, memory)), type_(shape.type), length_(length) {}

  /// `element(i)` gives the line's values before they are rounded.
  template <class Element>
  bool match(int64_t first, const Key& key, Element element) {
    const auto [line, is_new] = lines_.try_emplace(key, length_);
    if (is_new) {
      for (int64_t i = 0; i < length_; ++i) line->second[i] = element(i);
      round_to(type_, line->second);
    }
    return std::ranges::equal(result_.read(first, length_), line->second);
  }

 private:
  TrialResult result_;
  DType type_;
  int64_t length_;
  std::map<Key, std::vector<float>> lines_;
};

int phase(int64_t element, int period) { return static_cast<int>(element % period); }

/// A matrix that lies by columns, with the steps of its shape after the transposition.
struct Steps {
  Steps(const Matrix& matrix, int64_t rows, int64_t columns, int64_t batch)
      : down(matrix.transposed ? matrix.stride : 1),
        across(matrix.transposed ? 1 : matrix.stride),
        extent(
            flat((batch - 1) * matrix.batch_stride + (rows - 1) * down + (columns - 1) * across + 1,
                 matrix.type)) {}

  int64_t down, across;
  Shape extent;
};

/// Which pixels the taps of a convolution join.
struct Taps {
  /// The pixel of x that a tap takes for a pixel of y, or -1.
  int64_t source(int64_t pixel, int64_t tap) const {
    const int64_t row = pixel / y.w % y.h * window.stride - window.padding + tap / window.size;
    const int64_t column = pixel % y.w * window.stride - window.padding + tap % window.size;
    if (row < 0 || row >= x.h || column < 0 || column >= x.w) return -1;
    return (pixel / y.w / y.h * x.h + row) * x.w + column;
  }

  /// The reverse.
  int64_t target(int64_t pixel, int64_t tap) const {
    const int64_t down = pixel / x.w % x.h + window.padding - tap / window.size;
    const int64_t across = pixel % x.w + window.padding - tap % window.size;
    if (down < 0 || across < 0 || down % window.stride != 0 || across % window.stride != 0 ||
        down / window.stride >= y.h || across / window.stride >= y.w)
      return -1;
    return (pixel / x.w / x.h * y.h + down / window.stride) * y.w + across / window.stride;
  }

  int64_t count() const { return window.size * window.size; }

  ConvParams window;
  Shape x, y;
  int64_t inputs;  ///< of a group

  int64_t outputs() const { return y.c * inputs / x.c; }
};

/// y or dx. Each tap of a pixel adds a dot product over the channels of the other image.
bool image_matches(const Taps& taps, bool forward, ExpectedLines& lines) {
  const Shape& made = forward ? taps.y : taps.x;
  const Shape& read = forward ? taps.x : taps.y;
  const int64_t filter = taps.count() * taps.inputs;
  const int64_t terms = forward ? taps.inputs : taps.outputs();
  const int64_t in_group = forward ? taps.outputs() : taps.inputs;
  const PhaseTable dots = dot_products(terms, 1, forward ? 1 : filter);
  ExpectedLines::Key starts(taps.count());
  const auto element = [&](int64_t channel) {
    const int64_t first = channel / in_group * terms;
    const int64_t weight = forward ? channel * filter : first * filter + channel % in_group;
    float sum = 0;
    for (int64_t tap = 0; tap < taps.count(); ++tap) {
      if (starts[tap] >= 0) sum += dots.at(starts[tap] + first, tap * taps.inputs + weight);
    }
    return sum;
  };
  for (int64_t pixel = 0; pixel < made.rows(); ++pixel) {
    for (int64_t tap = 0; tap < taps.count(); ++tap) {
      const int64_t other = forward ? taps.source(pixel, tap) : taps.target(pixel, tap);
      starts[tap] = other < 0 ? -1 : phase(other * read.c, kLeftPeriod);
    }
    if (!lines.match(pixel * made.c, starts, element)) return false;
  }
  return true;
}

bool weight_gradient_matches(const Taps& taps, ExpectedLines& lines) {
  for (int tap = 0; tap < taps.count(); ++tap) {
    PhaseTable counts;
    for (int64_t pixel = 0; pixel < taps.y.rows(); ++pixel) {
      if (const int64_t source = taps.source(pixel, tap); source >= 0)
        ++counts.at(pixel * taps.y.c, source * taps.x.c);
    }
    const PhaseTable sums = counts.sums();
    for (int64_t output = 0; output < taps.y.c; ++output) {
      const int64_t first = output / taps.outputs() * taps.inputs;
      if (!lines.match((output * taps.count() + tap) * taps.inputs,
                       {tap, phase(output, kLeftPeriod), phase(first, kRightPeriod)},
                       [&](int64_t input) { return sums.at(output, first + input); }))
        return false;
    }
  }
  return true;
}

}  // namespace

bool try_product(const GemmShape& shape, bool has_bias, const BiasedGemm& product) {
  constexpr std::array kBias{2.0F, -3.0F, 1.0F, -1.0F, 4.0F};
  const float before = shape.accumulate ? 5 : 0;
  const Steps a(shape.a, shape.rows, shape.depth, shape.batch);
  const Steps b(shape.b, shape.depth, shape.columns, shape.batch);
  const Steps c(shape.c, shape.rows, shape.columns, shape.batch);

  TrialBench bench;
  std::byte* const result = shape.accumulate ? bench.repeating(c.extent, std::vector(1024, before))
                                             : bench.unwritten(c.extent);
  product(bench.repeating(a.extent, kLeftFactor), bench.repeating(b.extent, kRightFactor),
          has_bias ? bench.repeating(flat(shape.rows, shape.c.type), kBias) : nullptr, result,
          bench.allocate(shape.workspace_bytes), bench.stream());

  const PhaseTable dots = dot_products(shape.depth, a.across, b.down);
  ExpectedLines lines(bench, c.extent, result, shape.rows);
  for (int64_t matrix = 0; matrix < shape.batch; ++matrix) {
    for (int64_t column = 0; column < shape.columns; ++column) {
      const int left = phase(matrix * shape.a.batch_stride, kLeftPeriod);
      const int right = phase(matrix * shape.b.batch_stride + column * b.across, kRightPeriod);
      const auto element = [&](int64_t row) {
        return dots.at(left + row * a.down, right) + before +
               (has_bias ? kBias.at(row % kBias.size()) : 0);
      };
      if (!lines.match(matrix * shape.c.batch_stride + column * c.across, {left, right}, element))
        return false;
    }
  }
  return true;
}

bool try_convolution(const Conv& op, const Signature& tiles, int64_t workspace_bytes,
                     const Launch& launch) {
  TrialBench bench;
  const std::array inputs{bench.repeating(tiles.inputs[0], kLeftFactor),
                          bench.repeating(tiles.inputs[1], kRightFactor)};
  const std::array outputs{bench.unwritten(tiles.outputs[0])};
  launch({inputs, outputs, bench.allocate(workspace_bytes), bench.stream()});

  const Taps taps{op.window, op.shapes(tiles).x, op.shapes(tiles).y, op.shapes(tiles).weight.c};
  ExpectedLines lines(bench, tiles.outputs[0], outputs[0], tiles.outputs[0].c);
  if (op.pass == Conv::Pass::WeightGradient) return weight_gradient_matches(taps, lines);
  return image_matches(taps, op.pass == Conv::Pass::Forward, lines);
}

}  // namespace isotrain::cuda
