#include <numeric>
#include <vector>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "backend/cuda/windows.cuh"
#include "ir/scratch/conv.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct Unfold {
  /// It copies `piece` taps of a row of the window at a time.
  static void run(void* stream, const Sliding& given, int64_t first_pixel, int64_t rows, int piece,
                  const std::byte* images, std::byte* unfolded) {
    const Sliding sliding = given;
    const auto first = static_cast<int>(first_pixel);
    const int channels = narrow_count(sliding.x.elements()) / static_cast<int>(sliding.x.rows());
    const Divisor down(sliding.size());
    const Divisor across(sliding.size() / piece);
    const T* x = reinterpret_cast<const T*>(images);
    T* patches = reinterpret_cast<T*>(unfolded);
    for_each_pack<N>(
        stream, {.n = rows * sliding.taps() / piece, .c = sliding.x.c * piece},
        [=] __device__(int row, int column) {
          const auto [line, j] = across.divide(row);
          const auto [out, i] = down.divide(line);
          const int pixel = sliding.source(sliding.corner(first + out), i, j);
          put_pack(patches + (row * channels * piece + column),
                   pixel < 0 ? Pack<T, N>{} : fetch_pack<N>(x + (pixel * channels + column)));
        });
  }
};

template <class T, int N>
struct Fold {
  static void run(void* stream, const Sliding& given, const std::byte* unfolded,
                  std::byte* images) {
    const Sliding sliding = given;
    const int channels = narrow_count(sliding.y.rows() * sliding.taps() * sliding.x.c) /
                         static_cast<int>(sliding.y.rows() * sliding.taps());
    const auto* patches = reinterpret_cast<const float*>(unfolded);
    T* dx = reinterpret_cast<T*>(images);
    for_each_pack<N>(stream, sliding.x, [=] __device__(int pixel, int column) {
      Floats<N> sum{};
      sliding.for_each_cover(pixel, [&](int out, int tap) {
        const Floats<N> term =
            load<N>(patches + ((out * sliding.taps() + tap) * channels + column));
        for (int i = 0; i < N; ++i) sum[i] += term[i];
      });
      store<N>(dx + (pixel * channels + column), [&](int i) { return sum[i]; });
    });
  }
};

/// A pass as a product of matrices, in which each of `rows` output pixels is a row that holds its
/// input patch.
GemmShape gemm_shape(const Conv& op, const Signature& tiles, int64_t rows, DType result) {
  const Shape weight = op.shapes(tiles).weight;
  const int64_t depth = weight.h * weight.w * weight.c;
  const Matrix wide{weight.type, depth};  // the patches, and the weight too
  const Matrix y{weight.type, weight.n};
  GemmShape shape{rows, weight.n, depth, wide, wide.transpose(), {result, weight.n}};
  if (op.pass == Conv::Pass::InputGradient)
    shape = {rows, depth, weight.n, y, wide, {result, depth}};
  if (op.pass == Conv::Pass::WeightGradient)
    shape = {weight.n, depth, rows, y.transpose(), wide, {result, depth}};
  if (op.pass == Conv::Pass::Forward && conv_method(op, tiles) == ConvMethod::Taps)
    shape.segment = weight.c;
  shape.tf32 = op.tf32;
  shape.workspace_bytes = library_workspace(tiles.bytes());
  return shape;
}

/// Unfolds as many patches at a time as the workspace holds, after the library's share of it and an
/// fp32 sum for the weight's gradient. An input gradient folds whole samples.
class PatchGemm {
 public:
  PatchGemm(const Conv& op, const Signature& tiles, Libraries& libraries)
      : pass_(op.pass),
        weight_(op.shapes(tiles).weight),
        sum_offset_(library_workspace(tiles.bytes())),
        patches_offset_(sum_offset_ + round_up(flat(weight_.elements()).bytes(), 256)) {
    const Shape x = op.shapes(tiles).x;
    const Shape y = op.shapes(tiles).y;
    const DType result = pass_ == Conv::Pass::Forward ? y.type : DType::F32;
    const Sliding all(op.window, x, y);
    const int64_t room_bytes = op.workspace_bytes(tiles, DeviceKind::Cuda) - patches_offset_;
    const int64_t pixels = y.h * y.w;
    const int64_t at_once =
        pass_ == Conv::Pass::InputGradient
            ? room_bytes / flat(pixels * weight_.elements() / weight_.n).bytes() * pixels
            : all.patches_at_once(room_bytes);
    for (int64_t first = 0; first < y.rows(); first += at_once) {
      Round round{all,
                  first,
                  std::min(at_once, y.rows() - first),
                  first / pixels * (x.bytes() / x.n),
                  flat(first * y.c, y.type).bytes(),
                  {}};
      if (pass_ == Conv::Pass::InputGradient)
        round.sliding.x.n = round.sliding.y.n = round.rows / pixels;
      GemmShape shape = gemm_shape(op, tiles, round.rows, result);
      shape.accumulate = pass_ == Conv::Pass::WeightGradient && first > 0;
      shape.alignment_bytes = std::gcd(round.y_offset, 256);
      round.product = libraries.product(shape);
      rounds_.push_back(std::move(round));
    }
  }

  void operator()(const Addresses& at) const {
    std::byte* patches = at.workspace + patches_offset_;
    auto* sum = reinterpret_cast<float*>(at.workspace + sum_offset_);
    for (const Round& round : rounds_) {
      if (pass_ == Conv::Pass::Forward) {
        unfold(at.stream, round.sliding, round.first, round.rows, at.inputs[0], patches);
        round.product(patches, at.inputs[1], at.outputs[0] + round.y_offset, at.workspace,
                      at.stream);
      } else if (pass_ == Conv::Pass::InputGradient) {
        round.product(at.inputs[0] + round.y_offset, at.inputs[1], patches, at.workspace,
                      at.stream);
        dispatch<Fold>(round.sliding.x, at.stream, round.sliding, patches,
                       at.outputs[0] + round.x_offset);
      } else {
        unfold(at.stream, round.sliding, round.first, round.rows, at.inputs[1], patches);
        round.product(at.inputs[0] + round.y_offset, patches, sum, at.workspace, at.stream);
      }
    }
    if (pass_ == Conv::Pass::WeightGradient) round_floats(at.stream, weight_, sum, at.outputs[0]);
  }

 private:
  struct Round {
    Sliding sliding;
    int64_t first, rows;         ///< of y
    int64_t x_offset, y_offset;  ///< in bytes
    Gemm product;
  };

  Conv::Pass pass_;
  Shape weight_;
  int64_t sum_offset_, patches_offset_;
  std::vector<Round> rounds_;
};

/// Adds a bias to each row of y, where that lies.
template <class T, int N>
struct AddBias {
  static void run(void* stream, const Shape& shape, const std::byte* shifts, std::byte* result) {
    const auto width = static_cast<int>(shape.c);
    const T* bias = reinterpret_cast<const T*>(shifts);
    T* y = reinterpret_cast<T*>(result);
    for_each_pack<N>(stream, shape, [=] __device__(int row, int column) {
      const Floats<N> value = load<N>(y + (row * width + column));
      const Floats<N> shift = look_up<N>(bias + column);
      store<N>(y + (row * width + column), [&](int i) { return value[i] + shift[i]; });
    });
  }
};

/// A GPU's only epilogue is a linear layer's bias.
Launch biased_linear(const FusedConv& op, const Signature& tiles, Libraries& libraries) {
  const Shape y = tiles.outputs[0];
  const GemmShape shape = gemm_shape(op.conv, tiles, y.rows(), y.type);
  if (Launch fused = libraries.linear_with_bias(shape)) return fused;
  return [y, product = libraries.product(shape)](const Addresses& at) {
    product(at.inputs[0], at.inputs[1], at.outputs[0], at.workspace, at.stream);
    dispatch<AddBias>(y, at.stream, y, at.inputs[2], at.outputs[0]);
  };
}

Launch conv(const Conv& op, const Signature& tiles, Libraries& libraries) {
  const Conv::Shapes shapes = op.shapes(tiles);
  if (op.window.pointwise()) {
    const Gemm product = libraries.product(gemm_shape(op, tiles, shapes.y.rows(), shapes.y.type));
    return [product](const Addresses& at) {
      product(at.inputs[0], at.inputs[1], at.outputs[0], at.workspace, at.stream);
    };
  }
  if (!is_patch_embedding(op, tiles)) {
    const std::optional<WidenedStem> stem = widened_stem(op, tiles);
    if (Launch fused =
            stem ? stem_conv(op, tiles, *stem, libraries) : libraries.convolution(op, tiles))
      return fused;
  }
  return PatchGemm(op, tiles, libraries);
}

}  // namespace

void unfold(void* stream, const Sliding& sliding, int64_t first, int64_t rows, const std::byte* x,
            std::byte* patches) {
  // Narrow pixels may still make whole packs, if a window's rows are taken in one piece.
  const Shape& images = sliding.x;
  const int64_t unit = std::gcd(std::gcd(sliding.size(), sliding.stride()), images.w) * images.c;
  if (!sliding.has_no_padding())
    return dispatch<Unfold>(images, stream, sliding, first, rows, 1, x, patches);
  dispatch<Unfold>(flat(unit, images.type), stream, sliding, first, rows, sliding.size(), x,
                   patches);
}

void add_conv(KernelTable& table, Libraries& libraries) {
  table.add_prepared<Conv>(
      [&libraries](const Conv& op, const Signature& tiles) { return conv(op, tiles, libraries); });
  table.add_prepared<FusedConv>([&libraries](const FusedConv& op, const Signature& tiles) {
    return biased_linear(op, tiles, libraries);
  });
}

}  // namespace isotrain::cuda
