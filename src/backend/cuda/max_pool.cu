#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "backend/cuda/windows.cuh"
#include "ir/ops/pool.h"

namespace isotrain::cuda {

namespace {

/// The first largest of some packs in each element, and its tap. It works on whole words, since
/// taking 16-bit elements apart would take longer than their trip from memory.
template <class T, int N>
class Largest {
 public:
  using Word = std::conditional_t<sizeof(T) * N == 2, uint16_t, uint32_t>;
  static constexpr int kWords = sizeof(T) * N / sizeof(Word);
  using Words = Pack<Word, kWords>;

  __device__ Largest(const Words& first, int tap) : values_(first) { taps_.fill(in_each(tap)); }

  __device__ void include(const Words& pack, int tap) {
    for (int i = 0; i < kWords; ++i) {
      const uint32_t wins = greater_mask<T>(pack.values[i], values_.values[i]);
      values_.values[i] = static_cast<Word>((pack.values[i] & wins) | (values_.values[i] & ~wins));
      taps_[i] = (in_each(tap) & wins) | (taps_[i] & ~wins);
    }
  }

  __device__ void write(T* value, uint8_t* tap) const {
    Pack<uint8_t, N> taps;
    for (int i = 0; i < N; ++i)
      taps.values[i] = static_cast<uint8_t>(taps_[i * kWords / N] >> i % (N / kWords) * 16);
    put_pack(reinterpret_cast<Word*>(value), values_);
    put_pack(tap, taps);
  }

 private:
  __device__ static uint32_t in_each(int tap) { return tap * 0x10001U; }

  Words values_;
  std::array<uint32_t, kWords> taps_;
};

template <class T, int N>
struct MaxForward {
  static void run(const MaxPool& op, const Tiles& tiles) {
    op.window.size <= 3 ? in_bands<3>(op, tiles) : in_bands<1>(op, tiles);
  }

  /// Loads three taps of `kRows` rows at a time. Past the end of the window or the image it takes
  /// the last tap again, which cannot win.
  template <int kRows>
  static void in_bands(const MaxPool& op, const Tiles& tiles) {
    using Words = Largest<T, N>::Words;
    const Sliding sliding(op.window, tiles.input(0), tiles.output(0));
    const int channels = narrow_count(sliding.x.elements()) / static_cast<int>(sliding.x.rows());
    const auto height = static_cast<int>(sliding.x.h);
    const auto width = static_cast<int>(sliding.x.w);
    const auto x = tiles.in<T>(0);
    const Tiled<T> y = tiles.out<T>(0);
    const auto positions = tiles.out<uint8_t>(1);
    for_each_pack<N>(tiles, sliding.y, [=] __device__(int out, int column) {
      const Sliding::Place corner = sliding.corner(out);
      const int top = std::max(-corner.row, 0);
      const int left = std::max(-corner.column, 0);
      const int bottom = std::min(sliding.size(), height - corner.row) - 1;
      const int right = std::min(sliding.size(), width - corner.column) - 1;
      const int origin = ((corner.sample * height + corner.row) * width + corner.column) * channels;
      const T* const own = x + column;
      const auto pack_at = [&](int down, int across) {
        return fetch(
            reinterpret_cast<const Words*>(own + (origin + (down * width + across) * channels)));
      };
      Largest<T, N> largest(pack_at(top, left), top * sliding.size() + left);
      const auto include_band = [&](int first_row, int first_column) {
        const auto down = [&](int i) { return std::min(first_row + i / 3, bottom); };
        const auto across = [&](int i) { return std::min(first_column + i % 3, right); };
        std::array<Words, 3 * kRows> packs;
        ISOTRAIN_UNROLL
        for (int i = 0; i < 3 * kRows; ++i) packs[i] = pack_at(down(i), across(i));
        ISOTRAIN_UNROLL
        for (int i = 0; i < 3 * kRows; ++i)
          largest.include(packs[i], down(i) * sliding.size() + across(i));
      };
      if constexpr (kRows == 3) {
        include_band(top, left);
      } else {
        for (int row = top; row <= bottom; ++row) {
          for (int first = left; first <= right; first += 3) include_band(row, first);
        }
      }
      largest.write(y + (out * channels + column), positions + (out * channels + column));
    });
  }
};

template <class T, int N>
struct MaxGradient {
  using Taps = Pack<std::conditional_t<N == 1, uint8_t, uint32_t>, (N + 3) / 4>;

  /// It compares the bytes where they lie, in one instruction each.
  __device__ static void add_where(const Taps& winners, int tap, const Floats<N>& terms,
                                   Floats<N>& sum) {
    for (int i = 0; i < N; ++i) {
      const uint32_t differences = winners.values[i / 4] ^ tap * 0x01010101U;
      if ((differences & 0xFFU << i % 4 * 8) == 0) sum[i] += terms[i];
    }
  }

  /// A thread takes a square of 2 x 2 pixels, which share most of their windows.
  static void run(const MaxPoolGradient& op, const Tiles& tiles) {
    const Sliding sliding(op.window, tiles.output(0), tiles.input(0));
    const int channels = narrow_count(sliding.x.elements()) / static_cast<int>(sliding.x.rows());
    Shape squares = sliding.x;
    squares.h = ceil_div(squares.h, 2);
    squares.w = ceil_div(squares.w, 2);
    const Divisor squares_down(squares.h);
    const Divisor squares_across(squares.w);
    const auto dy = tiles.in<T>(0);
    const auto positions = tiles.in<uint8_t>(1);
    const Tiled<T> dx = tiles.out<T>(0);
    for_each_pack<N>(tiles, squares, [=] __device__(int square, int column) {
      const auto [line, across] = squares_across.divide(square);
      const auto [sample, down] = squares_down.divide(line);
      const Sliding::Place first{sample, 2 * down, 2 * across};
      const T* const own_dy = dy + column;
      const uint8_t* const own_positions = positions + column;
      std::array<Floats<N>, 4> sums{};
      sliding.for_each_cover<2>(first, [&](int out, int first_row, int first_column) {
        const Floats<N> above = load<N>(own_dy + out * channels);
        const Taps winners = fetch(reinterpret_cast<const Taps*>(own_positions + out * channels));
        ISOTRAIN_UNROLL
        for (int k = 0; k < 4; ++k) {
          const int tap = sliding.tap(first_row + k / 2, first_column + k % 2);
          if (tap >= 0) add_where(winners, tap, above, sums[k]);
        }
      });
      ISOTRAIN_UNROLL
      for (int k = 0; k < 4; ++k) {
        const int pixel = sliding.source(first, k / 2, k % 2);
        if (pixel >= 0)
          store<N>(dx + (pixel * channels + column), [&](int i) { return sums[k][i]; });
      }
    });
  }
};

}  // namespace

void add_max_pool(KernelTable& table) {
  table.add(by_first_input<MaxPool, MaxForward>);
  table.add(by_first_input<MaxPoolGradient, MaxGradient>);
}

}  // namespace isotrain::cuda
