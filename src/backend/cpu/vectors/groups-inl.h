#if defined(ISOTRAIN_GROUPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_GROUPS_INL_H
#undef ISOTRAIN_GROUPS_INL_H
#else
#define ISOTRAIN_GROUPS_INL_H
#endif

#include <span>

#include "backend/cpu/vectors/vector-inl.h"
#include "ir/scratch/grouped_conv.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

/// The lanes of a vector of outputs that belong to one group.
inline constexpr int kGroupLanes = std::min(kLanes, 8);

/// How the channels of a grouped convolution go into vectors. A block is some vectors of outputs.
/// Its packed weight has those vectors for each tap, and within a tap for each input.
class GroupBlocks {
 public:
  GroupBlocks(const GroupedConv& op, const Signature& tiles)
      : weight_(op.conv.shapes(tiles).weight),
        group(multiplied_group(op, tiles)),
        lanes(group == 1 ? kLanes : kGroupLanes),
        vectors(group == 1 ? 2 : vectors_for(group / lanes)),
        width(vectors * lanes) {}

  /// The last vectors of a depthwise convolution may overlap.
  int64_t channel(int64_t block, int64_t vector = 0) const {
    return std::min(block * width + vector * lanes, weight_.n - lanes);
  }
  int64_t first_input(int64_t block) const { return block * width / group * group; }
  /// For so many taps.
  int64_t floats(int64_t taps) const { return taps * group * width; }
  int64_t count() const { return ceil_div(weight_.n, width); }

  /// Whole groups. Blocks that overlap stay together.
  std::pair<int64_t, int64_t> share(const KernelPart& part) const {
    if (group > 1) return part.of(count(), group / width);
    const auto [begin, end] = part.of(weight_.n / width);
    const int64_t whole = weight_.n / width;
    if (whole == 0) return {0, part.number == 0 ? 1 : 0};
    return {begin, begin < end && end == whole ? count() : end};
  }

  /// Calls `visit(place in a block's packed weight, place in the weight)` for what is not zero. For
  /// an input gradient the two kinds of channels are `swapped`.
  template <class Visit>
  void for_each_weight(int64_t block, std::span<const int> taps, bool swapped, Visit visit) const {
    const int64_t filter = weight_.h * weight_.w * weight_.c;
    for (int64_t lane = 0; lane < width; ++lane) {
      const int64_t own = channel(block, lane / lanes) + lane % lanes;
      const int64_t first = own / weight_.c * weight_.c;
      const int64_t start = swapped ? first * filter + own - first : own * filter;
      int64_t place = (group == 1 ? 0 : first - first_input(block)) * width + lane;
      for (const int tap : taps) {
        for (int64_t i = 0; i < weight_.c; ++i)
          visit(place + i * width, start + tap * weight_.c + i * (swapped ? filter : 1));
        place += floats(1);
      }
    }
  }

  void pack(int64_t block, std::span<const int> taps, bool swapped, const float* weight,
            float* packed) const {
    if (group > weight_.c) std::fill_n(packed, floats(std::ssize(taps)), 0.0F);
    for_each_weight(block, taps, swapped,
                    [=](int64_t to, int64_t from) { packed[to] = weight[from]; });
  }

  void unpack(int64_t block, std::span<const int> taps, const float* packed, float* weight) const {
    for_each_weight(block, taps, false,
                    [=](int64_t from, int64_t to) { weight[to] = packed[from]; });
  }

  /// Calls `visit` with `vectors` as a constant.
  template <class Visit>
  void with_vectors(Visit visit) const {
    if (vectors == 1) return visit(std::integral_constant<int, 1>());
    vectors == 2 ? visit(std::integral_constant<int, 2>())
                 : visit(std::integral_constant<int, 3>());
  }

 private:
  static int64_t vectors_for(int64_t in_group) {
    if (in_group % 3 == 0) return 3;
    return in_group % 2 == 0 ? 2 : 1;
  }

  Shape weight_;

 public:
  const int64_t group, lanes, vectors, width;
};

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
