#include <algorithm>
#include <functional>

#include "tests/stand_in/cudnn/interpreter.h"
#include "tests/stand_in/cudnn/library.h"

namespace isotrain::stand_in {

namespace {

/// Where each of the three operations keeps its attributes.
struct Names {
  cudnnBackendDescriptorType_t type;
  Descriptor::Name x, weight, y, window, alpha, beta;
};

constexpr std::array kPasses{
    Names{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    Names{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    Names{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};

/// Tensors have the axes (sample, channel, row, column), and a weight (output, input, row, column).
/// A result is made a line at a time: all of its second axis.
class Convolution {
 public:
  Convolution(const Interpreter& graph, const Descriptor& operation, const Names& names)
      : x_(graph.tensor(operation, names.x)),
        weight_(graph.tensor(operation, names.weight)),
        y_(graph.tensor(operation, names.y)),
        strides_(operation.child(names.window).values(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)),
        paddings_(operation.child(names.window).values(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)),
        dilations_(operation.child(names.window).values(CUDNN_ATTR_CONVOLUTION_DILATIONS)) {
    const Descriptor& window = operation.child(names.window);
    require(
        window.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
                CUDNN_CROSS_CORRELATION &&
            window.value<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
            operation.value<float>(names.alpha) == 1 && operation.value<float>(names.beta) == 0,
        "the stand-in's convolution is a plain cross-correlation in fp32");
    require(x_.dims[0] == y_.dims[0] && x_.dims[1] % weight_.dims[1] == 0 &&
                y_.dims[1] % groups() == 0 && y_.dims[1] == weight_.dims[0],
            "the tensors of a convolution fit each other");
  }

  void forward(bool sampled) const {
    std::vector<Dense> taps = weight_by_taps();
    for (Dense& tap : taps) tap = tap.transposed();
    std::vector<float> line(x_.dims[1]);
    fill(y_, sampled, [&](int64_t sample, int64_t row, int64_t column, std::span<float> sums) {
      for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
        if (read(x_, sample, source(0, row, tap / weight_.dims[3]),
                 source(1, column, tap % weight_.dims[3]), line))
          add_forward(sums, line, taps[tap]);
      }
    });
  }

  void input_gradient(bool sampled) const {
    const std::vector<Dense> taps = weight_by_taps();
    std::vector<float> line(y_.dims[1]);
    fill(x_, sampled, [&](int64_t sample, int64_t row, int64_t column, std::span<float> sums) {
      for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
        if (read(y_, sample, target(0, row, tap / weight_.dims[3]),
                 target(1, column, tap % weight_.dims[3]), line))
          add_backward(sums, line, taps[tap]);
      }
    });
  }

  void weight_gradient(bool sampled) const {
    const int64_t outputs = weight_.dims[0];
    const int64_t first = sampled ? outputs - 1 : 0;
    std::map<std::pair<int64_t, int64_t>, Dense> taps;
    fill(weight_, sampled, [&](int64_t output, int64_t row, int64_t column, std::span<float> sums) {
      const auto [tap, is_new] = taps.try_emplace({row, column});
      if (is_new) tap->second = tap_gradient(first, row, column);
      std::ranges::copy(tap->second.row(output - first), sums.begin());
    });
  }

 private:
  /// With a row for each output from `first` on.
  Dense tap_gradient(int64_t first, int64_t tap_row, int64_t tap_column) const {
    Dense sums(weight_.dims[0] - first, weight_.dims[1]);
    std::vector<float> line(x_.dims[1]);
    for (int64_t sample = 0; sample < y_.dims[0]; ++sample) {
      Dense part(sums.rows, sums.columns);
      for (int64_t row = 0; row < y_.dims[2]; ++row) {
        Strided dy = y_.matrix(3, 1, {sample, first, row, 0});
        dy.columns = sums.rows;
        const Dense factors = dy.read();
        for (int64_t column = 0; column < factors.rows; ++column) {
          if (!read(x_, sample, source(0, row, tap_row), source(1, column, tap_column), line))
            continue;
          for (int64_t i = 0; i < part.rows; ++i)
            add_scaled(part.row(i), factors.row(column)[i], inputs_of(first + i, line));
        }
      }
      add_scaled(sums.values, 1, part.values);
    }
    return sums;
  }

  using Line = std::function<void(int64_t, int64_t, int64_t, std::span<float>)>;

  static void fill(const BoundTensor& result, bool sampled, const Line& compute) {
    std::vector<float> sums(result.dims[1]);
    const auto make = [&](int64_t first, int64_t row, int64_t column) {
      std::ranges::fill(sums, 0);
      compute(first, row, column, sums);
      result.matrix(3, 1, {first, 0, row, 0}).write_row(column, sums);
    };
    const auto [firsts, channels, rows, columns] = result.dims;
    if (sampled) return make(firsts - 1, sampled_place(rows), sampled_place(columns));
    for (int64_t i = 0; i < firsts * rows * columns; ++i)
      make(i / columns / rows, i / columns % rows, i % columns);
  }

  /// Returns false for a pixel outside the image.
  static bool read(const BoundTensor& image, int64_t sample, int64_t row, int64_t column,
                   std::span<float> line) {
    if (row < 0 || row >= image.dims[2] || column < 0 || column >= image.dims[3]) return false;
    image.matrix(3, 1, {sample, 0, row, 0}).read_row(column, line);
    return true;
  }

  int64_t groups() const { return x_.dims[1] / weight_.dims[1]; }
  int64_t outputs_of_group() const { return y_.dims[1] / groups(); }

  /// The weight has a row for each input of a group.
  void add_forward(std::span<float> sums, std::span<const float> x, const Dense& weight) const {
    const int64_t width = outputs_of_group();
    for (int64_t group = 0, input = 0; input < std::ssize(x); ++group) {
      for (int64_t i = 0; i < weight.rows; ++i)
        add_scaled(sums.subspan(group * width, width), x[input++],
                   weight.row(i).subspan(group * width, width));
    }
  }

  /// The channels of x that an output has.
  std::span<float> inputs_of(int64_t output, std::span<float> line) const {
    return line.subspan(output / outputs_of_group() * weight_.dims[1], weight_.dims[1]);
  }

  void add_backward(std::span<float> sums, std::span<const float> dy, const Dense& weight) const {
    for (int64_t i = 0; i < weight.rows; ++i) add_scaled(inputs_of(i, sums), dy[i], weight.row(i));
  }

  /// Each has a row for each output.
  std::vector<Dense> weight_by_taps() const {
    std::vector<Dense> taps(weight_.dims[2] * weight_.dims[3]);
    for (int64_t tap = 0; tap < std::ssize(taps); ++tap)
      taps[tap] = weight_.matrix(0, 1, {0, 0, tap / weight_.dims[3], tap % weight_.dims[3]}).read();
    return taps;
  }

  /// Along a spatial axis: the place in x that a tap takes for a place in y, and the reverse, or
  /// -1.
  int64_t source(int axis, int64_t place, int64_t tap) const {
    return place * strides_[axis] - paddings_[axis] + tap * dilations_[axis];
  }
  int64_t target(int axis, int64_t place, int64_t tap) const {
    const int64_t distance = place - source(axis, 0, tap);
    return distance % strides_[axis] == 0 ? distance / strides_[axis] : -1;
  }

  const BoundTensor& x_;
  const BoundTensor& weight_;
  const BoundTensor& y_;
  std::vector<int64_t> strides_, paddings_, dilations_;
};

}  // namespace

bool is_convolution(const Descriptor& operation) {
  return std::ranges::count(kPasses, operation.type, &Names::type) > 0;
}

void run_convolution(const Interpreter& graph, const Descriptor& operation, bool sampled) {
  const auto pass = std::ranges::find(kPasses, operation.type, &Names::type) - kPasses.begin();
  constexpr std::array kRuns{&Convolution::forward, &Convolution::input_gradient,
                             &Convolution::weight_gradient};
  std::invoke(kRuns.at(pass), Convolution(graph, operation, kPasses.at(pass)), sampled);
}

}  // namespace isotrain::stand_in
