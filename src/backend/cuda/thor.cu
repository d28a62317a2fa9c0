#include <numeric>
#include <vector>

#include "backend/common/cholesky.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "backend/cuda/sums.cuh"
#include "backend/cuda/windows.cuh"
#include "ir/optim/thor.h"
#include "ir/scratch/workspace.h"

namespace isotrain::cuda {

namespace {

/// The products for the diagonal blocks along an axis: a batch of the full ones, and the rest.
/// `shape_for(width)` describes one block, with the distances from each block to the next.
class BlockGemms {
 public:
  BlockGemms(Libraries& libraries, int64_t length,
             const std::function<GemmShape(int64_t)>& shape_for) {
    const int64_t full = length / kFactorWidth;
    if (full > 0) {
      GemmShape shape = shape_for(kFactorWidth);
      shape.batch = full;
      full_ = libraries.product(shape);
    }
    if (length % kFactorWidth == 0) return;
    const GemmShape shape = shape_for(length % kFactorWidth);
    rest_ = libraries.product(shape);
    const auto past_full = [&](const Matrix& matrix) {
      return full * matrix.batch_stride * bytes_of(matrix.type);
    };
    offsets_ = {past_full(shape.a), past_full(shape.b), past_full(shape.c)};
  }

  void operator()(const std::byte* a, const std::byte* b, std::byte* c, const Addresses& at) const {
    if (full_) full_(a, b, c, at.workspace, at.stream);
    if (rest_) rest_(a + offsets_[0], b + offsets_[1], c + offsets_[2], at.workspace, at.stream);
  }

 private:
  Gemm full_, rest_;
  std::array<int64_t, 3> offsets_{};
};

constexpr Matrix kFactors{DType::F32, kFactorWidth, kFactorElements};

void scale_factors(const Factors& op, const Call& call) {
  const int64_t of_inputs = op.layout(call.tiles).of_inputs * kFactorElements;
  const auto positions = static_cast<double>(call.tiles.inputs[0].h * call.tiles.inputs[0].w);
  const bool mean_loss = op.mean_loss;
  const auto* control = call.in<StepControl>(2);
  float* matrices = call.out(0);
  for_each(call.at.stream, call.tiles.outputs[0].elements(), [=] __device__(int64_t i) {
    matrices[i] *= Factors::scale(*control, positions, i >= of_inputs, mean_loss);
  });
}

Launch factors(const Factors& op, const Signature& tiles, Libraries& libraries) {
  const Shape y = tiles.inputs[0];
  const Shape x = tiles.inputs[1];
  const FactorLayout layout = op.layout(tiles);
  const int64_t patches_offset = library_workspace(tiles.bytes());
  const auto squares = [&](int64_t rows, int64_t length) {
    const Matrix columns{y.type, length, kFactorWidth};
    return BlockGemms(libraries, length, [&](int64_t width) {
      return GemmShape{width, width, rows, columns.transpose(), columns, kFactors, 1, 1,
                       true,  false, 256,  patches_offset};
    });
  };
  const Sliding sliding(op.window, x, y);
  const int64_t at_once =
      op.window.pointwise()
          ? y.rows()
          : sliding.patches_at_once(op.workspace_bytes(tiles, DeviceKind::Cuda) - patches_offset);
  std::vector<BlockGemms> rounds;
  for (int64_t first = 0; first < y.rows(); first += at_once)
    rounds.push_back(squares(std::min(at_once, y.rows() - first), layout.depth));
  return [=, of_outputs = squares(y.rows(), y.c)](const Addresses& at) {
    clear_bytes(at.outputs[0], layout.shape().bytes(), at.stream);
    std::byte* patches = op.window.pointwise() ? at.inputs[1] : at.workspace + patches_offset;
    for (int64_t first = 0; first < y.rows(); first += at_once) {
      if (!op.window.pointwise())
        unfold(at.stream, sliding, first, std::min(at_once, y.rows() - first), at.inputs[1],
               patches);
      rounds[first / at_once](patches, patches, at.outputs[0], at);
    }
    of_outputs(at.inputs[0], at.inputs[0],
               at.outputs[0] + flat(layout.of_inputs * kFactorElements).bytes(), at);
    scale_factors(op, {tiles, at});
  };
}

Launch precondition(const Precondition& op, const Signature& tiles, Libraries& libraries) {
  const FactorLayout layout(tiles.outputs[0]);
  const int64_t depth = layout.depth;
  const int64_t half_offset = library_workspace(tiles.bytes());
  const Matrix columns{DType::F32, depth, kFactorWidth};
  const Matrix rows{DType::F32, depth, kFactorWidth * depth};
  const BlockGemms from_right(libraries, depth, [&](int64_t width) {
    return GemmShape{layout.outputs, width, width, columns,    kFactors, columns, 1, 1,
                     false,          false, 256,   half_offset};
  });
  const BlockGemms from_left(libraries, layout.outputs, [&](int64_t width) {
    return GemmShape{width, depth, width, kFactors,
                     rows,  rows,  1,     1 / static_cast<float>(op.positions),
                     false, false, 256,   half_offset};
  });
  return [=](const Addresses& at) {
    std::byte* half_done = at.workspace + half_offset;
    from_right(at.outputs[0], at.inputs[0], half_done, at);
    from_left(at.inputs[0] + flat(layout.of_inputs * kFactorElements).bytes(), half_done,
              at.outputs[0], at);
  };
}

template <class Sum>
struct OverFactorSums {
  static void run(const SumsToFloat& /*op*/, const Call& call) {
    const Sum* sums = call.in<Sum>(0);
    float* gradient = call.out(0);
    for_each(call.at.stream, call.tiles.outputs[0].elements(),
             [=] __device__(int64_t i) { gradient[i] = gradient_of(sums[i]); });
  }

  static void run(const MeasureTraces& /*op*/, const Call& call) {
    const Sum* sums = call.in<Sum>(0);
    const auto* tags = call.in<PageTag>(1);
    auto* layers = call.out<LayerSums>(0);
    for_each_row(
        call.at.stream, call.tiles.inputs[0].elements() / kFactorElements,
        [=] __device__(int64_t matrix, Warp warp) {
          const PageTag tag = tags[matrix * kPagesPerFactor];
          WideSum trace;
          for (int i = warp.lane; tag.counted != 0 && i < kFactorWidth; i += kWarpSize)
            trace.add(gradient_of(sums[matrix * kFactorElements + i * (kFactorWidth + 1)]));
          add_atomically(warp, &layers[tag.parameter].pick(tag.id), trace);
        });
  }

  static void run(const Invert& /*op*/, const Call& call) {
    const Sum* sums = call.in<Sum>(0);
    const auto* tags = call.in<PageTag>(1);
    const auto* layers = call.in<LayerCurvature>(2);
    const auto* control = call.in<StepControl>(3);
    const auto* clock = call.in<OptimizerClock>(4);
    float* inverses = call.out(0);
    auto* room = reinterpret_cast<double*>(call.at.workspace);
    for_each_row(call.at.stream, call.tiles.inputs[0].elements() / kFactorElements,
                 [=] __device__(int64_t matrix, Warp warp) {
                   const LayerCurvature& layer = layers[tags[matrix * kPagesPerFactor].parameter];
                   if (clock->skip != 0 || layer.refreshes == 0) return;
                   const double lift = std::sqrt(control->damping / layer.positions);
                   const int64_t first = matrix * kFactorElements;
                   invert_damped(sums + first, control->sum_scale, lift, room + 2 * first,
                                 inverses + first, warp);
                 });
  }
};

void select_refreshes(const SelectRefreshes& op, const Call& call) {
  const bool may_stop = op.may_stop;
  const auto* traces = call.in<LayerSums>(0);
  const auto* control = call.in<StepControl>(1);
  const auto* clock = call.in<OptimizerClock>(2);
  auto* layers = call.out<LayerCurvature>(0);
  for_each(call.at.stream, call.tiles.inputs[0].n, [=] __device__(int64_t i) {
    if (clock->skip == 0) layers[i].check(traces[i], *control, may_stop);
  });
}

}  // namespace

void add_thor(KernelTable& table, Libraries& libraries) {
  table.add_prepared<Factors>([&libraries](const Factors& op, const Signature& tiles) {
    return factors(op, tiles, libraries);
  });
  table.add(by_sum_type<MeasureTraces, OverFactorSums>);
  table.add(select_refreshes);
  table.add(by_sum_type<Invert, OverFactorSums>);
  table.add(by_sum_type<SumsToFloat, OverFactorSums>);
  table.add_prepared<Precondition>([&libraries](const Precondition& op, const Signature& tiles) {
    return precondition(op, tiles, libraries);
  });
}

}  // namespace isotrain::cuda
