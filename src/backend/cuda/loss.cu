#include "backend/common/losses.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/loss.h"

namespace isotrain::cuda {

namespace {

/// `LossOperands` for each tile.
template <class T>
class TiledLossOperands {
 public:
  TiledLossOperands(const Call& call, const Tiles& tiles)
      : first_(call),
        outputs_(tiles.in<T>(0)),
        answers_(tiles.in<std::byte>(2)),
        scores_(tiles.out(0)),
        gradients_(tiles.out<T>(1)) {}

  __device__ LossOperands<T> own() const {
    LossOperands<T> own = first_;
    own.outputs = outputs_.own();
    own.scores = scores_.own();
    own.gradients = gradients_.own();
    if (own.labels != nullptr) own.labels = reinterpret_cast<const std::int32_t*>(answers_.own());
    if (own.targets != nullptr) own.targets = reinterpret_cast<const float*>(answers_.own());
    return own;
  }

 private:
  LossOperands<T> first_;
  Tiled<const T> outputs_;
  Tiled<const std::byte> answers_;
  Tiled<float> scores_;
  Tiled<T> gradients_;
};

template <class T>
struct CrossEntropies {
  static void run(float smoothing, const Call& call) {
    const Tiles tiles(call);
    const TiledLossOperands<T> operands(call, tiles);
    for_each_row(tiles, tiles.input(0).n, [=] __device__(int64_t sample, Warp warp) {
      cross_entropy(operands.own(), smoothing, sample, warp);
    });
  }
};

template <class T>
struct BinaryCrossEntropies {
  static void run(float smoothing, float threshold, const Call& call) {
    const Tiles tiles(call);
    const TiledLossOperands<T> operands(call, tiles);
    for_each_row(tiles, tiles.input(0).n, [=] __device__(int64_t sample, Warp warp) {
      binary_cross_entropy(operands.own(), smoothing, threshold, sample, warp);
    });
  }
};

template <class T>
struct OutputLosses {
  static void run(bool averages, const Call& call) {
    const Tiles tiles(call);
    const TiledLossOperands<T> operands(call, tiles);
    for_each_row(tiles, tiles.input(0).n, [=] __device__(int64_t sample, Warp warp) {
      output_loss(operands.own(), averages, sample, warp);
    });
  }
};

template <class HardOrSoft>
void cross_entropies(const HardOrSoft& op, const Call& call) {
  dispatch_type<CrossEntropies>(call.tiles.inputs[0].type, static_cast<float>(op.smoothing), call);
}

void binary_cross_entropies(const BinaryCrossEntropy& op, const Call& call) {
  dispatch_type<BinaryCrossEntropies>(call.tiles.inputs[0].type, static_cast<float>(op.smoothing),
                                      static_cast<float>(op.threshold), call);
}

void output_losses(const OutputLoss& op, const Call& call) {
  dispatch_type<OutputLosses>(call.tiles.inputs[0].type, op.averages, call);
}

}  // namespace

void add_loss(KernelTable& table) {
  table.add(cross_entropies<CrossEntropy>);
  table.add(cross_entropies<SoftCrossEntropy>);
  table.add(binary_cross_entropies);
  table.add(output_losses);
}

}  // namespace isotrain::cuda
