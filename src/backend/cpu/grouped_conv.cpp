#define HWY_TARGET_INCLUDE "backend/cpu/grouped_conv.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/tap_tables.h"
#include "backend/cpu/vectors/chains-inl.h"
#include "backend/cpu/vectors/groups-inl.h"
#include "backend/cpu/vectors/kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// A grouped convolution outside Winograd's method. It takes some pixels at a time, and in those a
/// block of channels at a time, with all of its taps.
class DirectGroups {
 public:
  DirectGroups(const GroupedConv& op, const Call& call)
      : call_(call),
        pass_(op.conv.pass),
        order_(op, call.tiles),
        blocks_(op, call.tiles),
        own_(blocks_.share(call.at.part)),
        workspace_(op, call),
        walk_(op.conv, op.conv.shapes(call.tiles), of_weight() ? call.in(0) : call.out(0),
              call.in(of_weight() ? 1 : 0), workspace_),
        block_floats_(blocks_.floats(round_up(count_of(walk_.order()), kTapsAtOnce))),
        weights_(workspace_.take<float>(blocks_.count() * block_floats_)),
        fresh_(pass_ == Conv::Pass::InputGradient
                   ? 1
                   : std::min(op.conv.window.stride, op.conv.window.size)),
        size_(op.conv.window.size) {
    order_.by_taps = order_.by_taps || pass_ == Conv::Pass::InputGradient;
  }

  void run() { of_weight() ? weight_gradient() : convolve(); }

 private:
  bool of_weight() const { return pass_ == Conv::Pass::WeightGradient; }
  float* weights_of(int64_t block) const { return weights_ + block * block_floats_; }

  void convolve() {
    for (int64_t block = own_.first; block < own_.second; ++block)
      blocks_.pack(block, walk_.order(), pass_ != Conv::Pass::Forward, call_.in(1),
                   weights_of(block));
    walk_.for_each([&](const TapTable& table, const TapTable& next) {
      for (int64_t block = own_.first; block < own_.second; ++block) {
        if (blocks_.group > 1) {
          blocks_.with_vectors([&](auto vectors) { convolve_group<vectors>(table, next, block); });
        } else if (order_.by_taps) {
          convolve_channels<true>(table, next, block);
        } else {
          convolve_channels<false>(table, next, block);
        }
      }
    });
  }

  /// The chains of a run wait in memory from one table to the next.
  void weight_gradient() {
    const int64_t begin = own_.first * block_floats_;
    const int64_t end = own_.second * block_floats_;
    auto* totals = workspace_.take<float>(blocks_.count() * block_floats_);
    std::fill(weights_ + begin, weights_ + end, 0.0F);
    std::fill(totals + begin, totals + end, 0.0F);
    int64_t pixels = 0;
    walk_.for_each([&](const TapTable& table, const TapTable& next) {
      for (int64_t block = own_.first; block < own_.second; ++block) {
        if (blocks_.group > 1) {
          blocks_.with_vectors([&](auto vectors) { correlate_group<vectors>(table, next, block); });
        } else {
          correlate_channels(table, next, block);
        }
      }
      pixels += table.pixels;
      if (pixels % kRun != 0 && next.pixels > 0) return;
      for (int64_t i = begin; i < end; ++i) totals[i] += std::exchange(weights_[i], 0.0F);
    });
    for (int64_t block = own_.first; block < own_.second; ++block)
      blocks_.unpack(block, walk_.order(), totals + block * block_floats_, call_.out(0));
  }

  /// Asks for what some pixels of the next table have that no earlier one has touched.
  HWY_INLINE void look_ahead(const TapTable& next, int first, int count, int64_t channel) const {
    const auto ask = [&](const PixelRow& row) {
      for (int i = first; i < first + count; ++i) prefetch(row[i] + channel);
    };
    ask(*next.own);
    if (next.taps.empty()) return;
    if (fresh_ == 1)
      return ask(pass_ == Conv::Pass::InputGradient ? next.taps.front() : next.taps.back());
    for (int64_t i = 0; i < fresh_; ++i) {
      for (int64_t j = 0; j < fresh_; ++j) ask(next.taps[next.taps.size() - 1 - i * size_ - j]);
    }
  }

  /// For a depthwise block, which is one line of the cache, or two with AVX-512.
  HWY_INLINE void look_ahead(const TapTable& next, int first, int count,
                             const std::array<int64_t, 2>& channels) const {
    if constexpr (kLanes == 16) look_ahead(next, first, count, channels[0]);
    look_ahead(next, first, count, channels[1]);
  }

  template <bool kByTaps>
  HWY_NOINLINE HWY_FLATTEN void convolve_channels(const TapTable& table, const TapTable& next,
                                                  int64_t block) const {
    constexpr int kRows = 4;
    const std::array channels{blocks_.channel(block, 0), blocks_.channel(block, 1)};
    for (int first = 0; first < table.pixels; first += kRows) {
      look_ahead(next, first, kRows, channels);
      Chains<kLanes, kRows, 2> chains;
      const float* weights = weights_of(block) + table.first_tap * 2 * kLanes;
      for (const PixelRow& tap : table.taps) {
        const Vector<> factors[2] = {load(weights), load(weights + kLanes)};
        weights += 2 * kLanes;
        ISOTRAIN_UNROLL
        for (int i = 0; i < 2 * kRows; ++i) {
          const Vector<> x = load(tap[first + i / 2] + channels[i % 2]);
          Vector<>& sum = chains.sums[i / 2][i % 2];
          sum = kByTaps ? sum + x * factors[i % 2] : fused(x, factors[i % 2], sum);
        }
      }
      ISOTRAIN_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        const Vector<> sum = chains.sums[i / 2][i % 2];
        store(table.result(first + i / 2) + channels[i % 2], kByTaps ? sum : zeros() + sum);
      }
    }
  }

  template <int kVectors>
  HWY_NOINLINE HWY_FLATTEN void convolve_group(const TapTable& table, const TapTable& next,
                                               int64_t block) const {
    constexpr int kRows = kVectors == 1 ? 8 : 4;
    using Sums = Chains<kGroupLanes, kRows, kVectors>;
    const auto input = static_cast<int>(blocks_.first_input(block));
    const auto group = static_cast<int>(blocks_.group);
    const int place = input % order_.bundle;
    for (int first = 0; first < table.pixels; first += kRows) {
      look_ahead(next, first, kRows, blocks_.channel(block, kVectors - 1));
      Sums totals;
      Sums chains;
      const auto end_run = [&] {
        ISOTRAIN_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i) {
          auto& total = totals.sums[i / kVectors][i % kVectors];
          total =
              total + std::exchange(chains.sums[i / kVectors][i % kVectors], zeros<kGroupLanes>());
        }
      };
      const float* weights = weights_of(block) + blocks_.floats(table.first_tap);
      for (int tap = 0; tap < count_of(table.taps); ++tap) {
        std::array<const float*, kRows> x;
        for (int i = 0; i < kRows; ++i) x[i] = table.taps[tap][first + i] + input;
        // Groups are multiples of 8, and so a run of a patch ends only after such a piece.
        for (int piece = 0; piece < group; piece += 8) {
          ISOTRAIN_UNROLL
          for (int j = 0; j < 8; ++j, weights += kVectors * kGroupLanes)
            chains.add([&](int i) { return x[i] + piece + j; }, weights);
          const int at = tap * order_.bundle + place + piece;
          const bool is_last = piece + 8 == group;
          const int then = is_last ? (tap + 1) * order_.bundle + place : at + 8;
          if (order_.by_taps ? is_last : at / kRun != then / kRun) end_run();
        }
      }
      end_run();
      ISOTRAIN_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        store(
            table.result(first + i / kVectors) + block * blocks_.width + i % kVectors * kGroupLanes,
            totals.sums[i / kVectors][i % kVectors]);
      }
    }
  }

  /// Lets `extend_all(chains)` go on with those that wait at `kept`.
  template <int N, int kRows, int kVectors, class Extend>
  HWY_INLINE static void go_on(float* kept, Extend extend_all) {
    Chains<N, kRows, kVectors> chains;
    ISOTRAIN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      chains.sums[i / kVectors][i % kVectors] = load<N>(kept + i * N);
    extend_all(chains);
    ISOTRAIN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      store(kept + i * N, chains.sums[i / kVectors][i % kVectors]);
  }

  HWY_NOINLINE HWY_FLATTEN void correlate_channels(const TapTable& table, const TapTable& next,
                                                   int64_t block) const {
    const std::array channels{blocks_.channel(block, 0), blocks_.channel(block, 1)};
    for (size_t first = 0; first < table.taps.size(); first += kTapsAtOnce) {
      const PixelRow* taps = &table.taps[first];
      go_on<kLanes, kTapsAtOnce, 2>(weights_of(block) + first * 2 * kLanes, [&](auto& chains) {
        for (int pixel = 0; pixel < table.pixels; ++pixel) {
          if (first == 0) look_ahead(next, pixel, 1, channels);
          const float* dy = (*table.own)[pixel];
          const Vector<> factors[2] = {load(dy + channels[0]), load(dy + channels[1])};
          ISOTRAIN_UNROLL
          for (int i = 0; i < 2 * kTapsAtOnce; ++i)
            extend(chains.sums[i / 2][i % 2], load(taps[i / 2][pixel] + channels[i % 2]),
                   factors[i % 2]);
        }
      });
    }
  }

  template <int kVectors>
  HWY_NOINLINE HWY_FLATTEN void correlate_group(const TapTable& table, const TapTable& next,
                                                int64_t block) const {
    constexpr int kRows = kVectors == 1 ? 8 : 4;
    const int64_t output = block * blocks_.width;
    float* kept = weights_of(block);
    int asked = 0;
    for (const PixelRow& tap : table.taps) {
      for (int64_t input = blocks_.first_input(block), end = input + blocks_.group; input < end;
           input += kRows, kept += kRows * kVectors * kGroupLanes, asked += 4) {
        if (asked < kPixelsAtOnce) look_ahead(next, asked, 4, blocks_.channel(block, kVectors - 1));
        go_on<kGroupLanes, kRows, kVectors>(kept, [&](auto& chains) {
          for (int pixel = 0; pixel < table.pixels; ++pixel) {
            chains.add([x = tap[pixel] + input](int i) { return x + i; },
                       (*table.own)[pixel] + output);
          }
        });
      }
    }
  }

  const Call& call_;
  Conv::Pass pass_;
  GroupedOrder order_;
  GroupBlocks blocks_;
  std::pair<int64_t, int64_t> own_;  ///< blocks
  Workspace workspace_;
  TapWalk walk_;
  int64_t block_floats_;
  float* weights_;
  int64_t fresh_;  ///< the last so many rows and columns of a window are new to it
  int64_t size_;
};

}  // namespace

void add_grouped_conv(KernelTable& table) {
  table.add_prepared<GroupedConv>(
      [plain = table](const GroupedConv& op, const Signature& tiles) -> Launch {
        if (multiplied_group(op, tiles) == 0) return bundled_conv(op, tiles, plain);
        if (GroupedOrder(op, tiles).is_winograd)
          return [op, tiles](const Addresses& at) { grouped_winograd(op, {tiles, at}); };
        return [op, tiles](const Addresses& at) { DirectGroups(op, {tiles, at}).run(); };
      });
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
