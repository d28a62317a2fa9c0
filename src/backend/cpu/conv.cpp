#include "backend/cpu/kernels.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/patches.h"
#include "backend/cpu/special_convs.h"
#include "backend/cpu/vectors/kernels.h"
#include "compiler/scratch/workspace.h"

namespace isotrain::cpu {
namespace {

/// A convolution as a matrix product. Patches are unfolded into the workspace, as many at a time as
/// fit.
class PatchGemm {
 public:
  PatchGemm(const Conv& op, const Signature& tiles)
      : window_(op.window),
        pass_(op.pass),
        x_(op.shapes(tiles).x),
        y_(op.shapes(tiles).y),
        patches_(window_, x_, y_),
        depth_(patches_.depth()),
        rows_at_once_(patches_.rows_at_once(workspace_bytes(op, tiles, DeviceKind::Cpu))) {}

  void operator()(const Addresses& at) const {
    const auto* first = reinterpret_cast<const float*>(at.inputs[0]);
    const auto* second = reinterpret_cast<const float*>(at.inputs[1]);
    auto* result = reinterpret_cast<float*>(at.outputs[0]);
    auto* patches = reinterpret_cast<float*>(at.workspace);
    if (pass_ == Conv::Pass::InputGradient && !window_.pointwise()) {
      std::fill_n(result, x_.elements(), 0.0F);
    }

    for (int64_t begin = 0; begin < y_.rows(); begin += rows_at_once_) {
      const int64_t rows = std::min(rows_at_once_, y_.rows() - begin);
      const Matrix dy{first + (pass_ == Conv::Pass::Forward ? 0 : begin * y_.c), y_.c};
      if (pass_ == Conv::Pass::Forward) {
        multiply({rows, y_.c, depth_}, patches_.unfold(first, begin, rows, patches),
                 Matrix{second, depth_}.transpose(), result + begin * y_.c, y_.c);
      } else if (pass_ == Conv::Pass::WeightGradient) {
        multiply({y_.c, depth_, rows}, dy.transpose(),
                 patches_.unfold(second, begin, rows, patches), result, depth_, 1, begin > 0);
      } else if (window_.pointwise()) {
        multiply({rows, depth_, y_.c}, dy, {second, depth_}, result, depth_);
      } else {
        multiply({rows, depth_, y_.c}, dy, {second, depth_}, patches, depth_);
        patches_.fold(patches, begin, rows, result);
      }
    }
  }

 private:
  ConvParams window_;
  Conv::Pass pass_;
  Shape x_, y_;
  Patches patches_;
  int64_t depth_;
  int64_t rows_at_once_;
};

Launch conv(const Conv& op, const Signature& tiles) {
  const Conv::Shapes shapes = op.shapes(tiles);
  if (WinogradTiling::suits(op.window, shapes.x, shapes.y, vector_kernels().lanes)) {
    return
        [op, tiles, run = vector_kernels().winograd](const Addresses& at) { run(op, {tiles, at}); };
  }
  // Direct kernels vectorize along channels and unroll along a row, so they need some of both.
  const bool overlapping = op.window.size > op.window.stride;
  // A wide layer's weight gradient is faster as one large product.
  const bool wide_gradient = op.pass == Conv::Pass::WeightGradient && shapes.y.c >= 128;
  if (overlapping && shapes.x.c >= 8 && shapes.y.w >= 6 && !wide_gradient) {
    if (Launch paired = paired_convolution(op, tiles)) return paired;
    const ConvParams& window = op.window;
    if (Launch direct =
            direct_convolution({op.pass, shapes, window.stride, window.stride, window.padding},
                               workspace_bytes(op, tiles, DeviceKind::Cpu)))
      return direct;
  }
  if (Launch taps = convolution_by_taps(op, tiles)) return taps;
  return PatchGemm(op, tiles);
}

}  // namespace

void add_conv(KernelTable& table) { table.add_prepared<Conv>(conv); }

}  // namespace isotrain::cpu
