#include <vector>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "backend/cuda/squares.cuh"

// Winograd's convolution with the CPU's bits: a thread transforms one channel of one square, and a
// batch of 36 ordered products does the rest.

namespace isotrain::cuda {

namespace {

template <class Transform>
void read_squares(void* stream, const SquareRange& given, const float* images, int channels,
                  float* points) {
  const SquareRange round = given;
  const int elements = round.count * channels;
  for_each_pack<1>(stream, {.n = round.count, .c = channels}, [=] __device__(int square, int c) {
    round.read<Transform>(round.corner(square), images + c, channels,
                          [&](int i, int j, float value) {
                            points[(6 * i + j) * elements + square * channels + c] = value;
                          });
  });
}

void write_squares(void* stream, const SquareRange& given, const float* points, int channels,
                   float* images) {
  const SquareRange round = given;
  const int elements = round.count * channels;
  for_each_pack<1>(stream, {.n = round.count, .c = channels}, [=] __device__(int square, int c) {
    round.write(round.corner(square), images + c, channels, [&](int i, int j) {
      return points[(6 * i + j) * elements + square * channels + c];
    });
  });
}

/// A weight's transform is 36 matrices with a row for each output.
void read_weight(void* stream, int outputs, int inputs, const float* weight, bool mirrored,
                 float* points) {
  for_each_pack<1>(stream, {.n = outputs, .c = inputs}, [=] __device__(int output, int c) {
    transform_square<FromWeights>(
        [&](int i, int j) {
          const int tap = mirrored ? 8 - (3 * i + j) : 3 * i + j;
          return weight[(output * 9 + tap) * inputs + c];
        },
        [&](int i, int j, float value) {
          points[((6 * i + j) * outputs + output) * inputs + c] = value;
        });
  });
}

void write_weight(void* stream, int outputs, int inputs, const float* points, float* gradient) {
  for_each_pack<1>(stream, {.n = outputs, .c = inputs}, [=] __device__(int output, int c) {
    transform_square<ToWeightGradients>(
        [&](int i, int j) { return points[((6 * i + j) * outputs + output) * inputs + c]; },
        [&](int i, int j, float value) {
          gradient[(output * 9 + 3 * i + j) * inputs + c] = value;
        });
  });
}

class Winograd {
 public:
  Winograd(const Conv& op, const Signature& tiles, int side_by_side)
      : pass_(op.pass),
        tiles_(tiles),
        weight_(op.shapes(tiles).weight),
        tiling_(op.shapes(tiles).x, op.shapes(tiles).y),
        library_bytes_(library_workspace(tiles.bytes())) {
    const Shape y = op.shapes(tiles).y;
    narrow_count(std::max(op.shapes(tiles).x.elements(), y.elements()));
    for (int64_t first = 0; first < tiling_.squares.count; first += tiling_.at_once) {
      const int64_t count = std::min(tiling_.at_once, tiling_.squares.count - first);
      rounds_.emplace_back(SquareRange(y, first, count), product(first, count, side_by_side));
    }
  }

  void operator()(const Addresses& at) const {
    const Call call{tiles_, at};
    const auto inputs = static_cast<int>(weight_.c);
    const auto outputs = static_cast<int>(weight_.n);
    auto* weights = reinterpret_cast<float*>(at.workspace + library_bytes_);
    float* of_x = weights + kPoints * inputs * outputs;
    float* of_y = of_x + kPoints * inputs * tiling_.at_once;
    if (pass_ != Conv::Pass::WeightGradient)
      read_weight(at.stream, outputs, inputs, call.in(1), pass_ == Conv::Pass::InputGradient,
                  weights);
    for (const auto& [round, multiply] : rounds_) {
      if (pass_ == Conv::Pass::Forward) {
        read_squares<FromInputs>(at.stream, round, call.in(0), inputs, of_x);
        multiply(of_x, weights, of_y, at.workspace, at.stream);
        write_squares(at.stream, round, of_y, outputs, call.out(0));
      } else if (pass_ == Conv::Pass::InputGradient) {
        read_squares<FromInputs>(at.stream, round, call.in(0), outputs, of_y);
        multiply(of_y, weights, of_x, at.workspace, at.stream);
        write_squares(at.stream, round, of_x, inputs, call.out(0));
      } else {
        read_squares<FromOutputGradients>(at.stream, round, call.in(0), outputs, of_y);
        read_squares<FromInputs>(at.stream, round, call.in(1), inputs, of_x);
        multiply(of_y, of_x, weights, at.workspace, at.stream);
      }
    }
    if (pass_ == Conv::Pass::WeightGradient)
      write_weight(at.stream, outputs, inputs, weights, call.out(0));
  }

 private:
  Gemm product(int64_t first, int64_t count, int side_by_side) const {
    const int64_t inputs = weight_.c;
    const int64_t outputs = weight_.n;
    const Matrix x{DType::F32, inputs, count * inputs};
    const Matrix y{DType::F32, outputs, count * outputs};
    const Matrix weights{DType::F32, inputs, outputs * inputs};
    GemmShape shape{count, outputs, inputs, x, weights.transpose(), y};
    if (pass_ == Conv::Pass::InputGradient) shape = {count, inputs, outputs, y, weights, x};
    if (pass_ == Conv::Pass::WeightGradient) {
      shape = {outputs, inputs, count, y.transpose(), x, weights};
      shape.accumulate = first > 0;
      shape.segment = kSquaresOfRun;
    }
    shape.batch = kPoints;
    shape.workspace_bytes = library_bytes_;
    return ordered_gemm(shape, side_by_side);
  }

  Conv::Pass pass_;
  Signature tiles_;
  Shape weight_;
  GpuWinogradTiling tiling_;
  int64_t library_bytes_;
  std::vector<std::pair<SquareRange, Gemm>> rounds_;
};

}  // namespace

Launch winograd(const Conv& op, const Signature& tiles, int side_by_side) {
  return Winograd(op, tiles, side_by_side);
}

}  // namespace isotrain::cuda
