#include "backend/cpu/onednn.h"
#include "backend/cpu/special_convs.h"
#include "compiler/scratch/workspace.h"

namespace isotrain::cpu {

namespace {

/// Two neighbours in a row of the result lie in memory as one pixel of twice the channels. That
/// comes from a window one pixel wider, at a stride of two: a third more work, in full vectors. An
/// input gradient is such a convolution of dy, with the weight mirrored and transposed.
class PairedConvolution {
 public:
  PairedConvolution(const Conv& op, const Signature& tiles)
      : pass_(op.pass), weight_(op.shapes(tiles).weight) {
    const bool backward = pass_ == Conv::Pass::InputGradient;
    const auto [x, weight, y] = op.shapes(tiles);
    const Shape from = backward ? y : x;
    const Shape to = backward ? x : y;
    paired_ = {2 * to.c, weight.h, weight.w + 1, from.c};
    direct_ = direct_convolution({backward ? Conv::Pass::Forward : pass_,
                                  {from, paired_, {to.n, to.h, to.w / 2, 2 * to.c}},
                                  1,
                                  2,
                                  op.window.padding},
                                 workspace_bytes(op, tiles, DeviceKind::Cpu) - paired_bytes());
  }

  bool exists() const { return direct_ != nullptr; }

  void operator()(const Addresses& at) const {
    auto* paired = reinterpret_cast<float*>(at.workspace);
    std::byte* rest = at.workspace + paired_bytes();
    if (pass_ == Conv::Pass::WeightGradient) {
      direct_({at.inputs, std::array{at.workspace}, rest});
      auto* gradient = reinterpret_cast<float*>(at.outputs[0]);
      for_each_element([&](int64_t own, int64_t left, int64_t right) {
        gradient[own] = paired[left] + paired[right];
      });
      return;
    }
    const auto* weight = reinterpret_cast<const float*>(at.inputs[1]);
    std::fill_n(paired, paired_.elements(), 0.0F);
    for_each_element([&](int64_t own, int64_t left, int64_t right) {
      paired[left] = paired[right] = weight[own];
    });
    direct_({std::array{at.inputs[0], at.workspace}, at.outputs, rest});
  }

 private:
  int64_t paired_bytes() const { return round_up(paired_.bytes(), 256); }

  /// Calls `visit(its place in the weight, for the left pixel, for the right one)`.
  template <class Visit>
  void for_each_element(Visit visit) const {
    const int64_t size = weight_.w;
    const int64_t to_the_right = paired_.elements() / 2 + paired_.c;
    int64_t own = 0;
    for (int64_t out = 0; out < weight_.n; ++out) {
      for (int64_t tap = 0; tap < size * size; ++tap) {
        const bool mirrored = pass_ == Conv::Pass::InputGradient;
        const int64_t place = mirrored ? size * size - 1 - tap : tap;
        const int64_t pixel = (place + place / size) * paired_.c;
        for (int64_t in = 0; in < weight_.c; ++in) {
          const int64_t left =
              (mirrored ? in : out) * size * paired_.w * paired_.c + pixel + (mirrored ? out : in);
          visit(own++, left, left + to_the_right);
        }
      }
    }
  }

  Conv::Pass pass_;
  Shape weight_, paired_;
  Launch direct_;
};

}  // namespace

Launch paired_convolution(const Conv& op, const Signature& tiles) {
  const Conv::Shapes shapes = op.shapes(tiles);
  const Shape& made = op.pass == Conv::Pass::InputGradient ? shapes.x : shapes.y;
  const bool keeps_size = op.window.stride == 1 && op.window.size == 2 * op.window.padding + 1;
  if (!keeps_size || 2 * made.c != onednn_vector_floats() || made.w % 2 != 0) return {};
  const PairedConvolution paired(op, tiles);
  return paired.exists() ? paired : Launch();
}

}  // namespace isotrain::cpu
