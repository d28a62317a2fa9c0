#include "ir/ops/batch_norm.h"

#include <cmath>

#include "backend/common/formulas.h"
#include "backend/cpu/kernels.h"

namespace isotrain::cpu {
namespace {

/// Walks a tile in runs of several rows, so that the inner loops are long enough for vectors even
/// with 8 channels. What belongs to a channel is repeated across the lanes of a run.
class Runs {
 public:
  Runs(const BatchNorm& op, const Call& call)
      : shape_(call.tiles.inputs[0]),
        lanes_(shape_.c * std::max<int64_t>(1, 256 / shape_.c)),
        workspace_(op, call) {}

  int64_t channels() const { return shape_.c; }
  double rows() const { return static_cast<double>(shape_.rows()); }

  /// An array with `of(channel)` in each lane.
  template <class Of>
  const float* spread(Of of) {
    auto* values = workspace_.take<float>(lanes_);
    for (int64_t i = 0; i < shape_.c; ++i) values[i] = static_cast<float>(of(i));
    for (int64_t i = shape_.c; i < lanes_; ++i) values[i] = values[i - shape_.c];
    return values;
  }

  /// Calls `visit(element, lane)` for all elements. Calls must not depend on each other.
  template <class Visit>
  void for_each(Visit visit) const {
    for (int64_t first = 0; first < shape_.elements(); first += lanes_) {
      const int64_t length = std::min(lanes_, shape_.elements() - first);
#pragma omp simd
      for (int64_t lane = 0; lane < length; ++lane) visit(first + lane, lane);
    }
  }

  /// The sums by channel of a and of a x b, in double precision. Both take (element, lane).
  template <class A, class B>
  std::pair<const double*, const double*> sums(A a, B b) {
    auto* plain = workspace_.take<double>(lanes_);
    auto* product = workspace_.take<double>(lanes_);
    std::fill_n(plain, lanes_, 0.0);
    std::fill_n(product, lanes_, 0.0);
    for_each([=](int64_t i, int64_t lane) {
      const double value = a(i, lane);
      plain[lane] += value;
      product[lane] += value * b(i, lane);
    });
    for (int64_t lane = lanes_ - 1; lane >= shape_.c; --lane) {
      plain[lane - shape_.c] += plain[lane];
      product[lane - shape_.c] += product[lane];
    }
    return {plain, product};
  }

 private:
  Shape shape_;
  int64_t lanes_;
  Workspace workspace_;
};

template <class Inverse>
void normalize(const BatchNorm& op, const Call& call, Runs& runs, const float* channel_mean,
               Inverse inverse, const float* residual) {
  const float* mean = runs.spread([&](int64_t c) { return channel_mean[c]; });
  const float* gain = runs.spread([&](int64_t c) { return call.in(1)[c] * inverse(c); });
  const float* shift = runs.spread([&](int64_t c) { return call.in(2)[c]; });
  const float* x = call.in(0);
  float* y = call.out(0);

  const float floor = op.relu ? 0 : -std::numeric_limits<float>::infinity();

  const auto affine = [=](int64_t i, int64_t lane) {
    return batch_norm_output(x[i], mean[lane], gain[lane], shift[lane]);
  };
  if (residual != nullptr) {
    runs.for_each(
        [=](int64_t i, int64_t lane) { y[i] = rectify(affine(i, lane) + residual[i], floor); });
  } else {
    runs.for_each([=](int64_t i, int64_t lane) { y[i] = rectify(affine(i, lane), floor); });
  }
}

void training(const BatchNorm& op, const Call& call) {
  Runs runs(op, call);
  const auto value = [x = call.in(0)](int64_t i, int64_t /*lane*/) { return x[i]; };
  const auto [sum, squares] = runs.sums(value, value);
  float* saved_mean = call.out(1);
  float* saved_inverse = saved_mean + runs.channels();
  for (int64_t c = 0; c < runs.channels(); ++c) {
    const ChannelMoments moments(sum[c], squares[c], runs.rows(), op.epsilon);
    saved_mean[c] = call.out(2)[c] = moments.mean;
    saved_inverse[c] = moments.inverse;
    call.out(3)[c] = moments.unbiased_variance;
  }
  normalize(
      op, call, runs, saved_mean, [&](int64_t c) { return saved_inverse[c]; },
      call.inputs() == 4 ? call.in(3) : nullptr);
}

void evaluation(const BatchNorm& op, const Call& call) {
  Runs runs(op, call);
  normalize(
      op, call, runs, call.in(3),
      [&](int64_t c) { return inverse_deviation(call.in(4)[c], op.epsilon); },
      call.inputs() == 6 ? call.in(5) : nullptr);
}

/// `upstream(element, lane)` is the gradient before the ReLU.
template <class Upstream>
void gradient_from(const BatchNorm& op, const Call& call, Upstream upstream) {
  Runs runs(op, call);
  const float* inverse = call.in(3) + runs.channels();
  const float* mean = runs.spread([&](int64_t c) { return call.in(3)[c]; });
  const auto centred = [x = call.in(1), mean](int64_t i, int64_t lane) {
    return x[i] - mean[lane];
  };
  const auto sums = runs.sums(upstream, centred);
  const auto channel = [&](int64_t c) {
    return ChannelGradients(sums.first[c], sums.second[c], runs.rows(), inverse[c]);
  };
  for (int64_t c = 0; c < runs.channels(); ++c) {
    call.out(1)[c] = channel(c).dscale;
    call.out(2)[c] = channel(c).dshift;
  }
  const float* gain = runs.spread([&](int64_t c) { return call.in(2)[c] * inverse[c]; });
  const float* offset = runs.spread([&](int64_t c) { return channel(c).offset; });
  const float* slope = runs.spread([&](int64_t c) { return channel(c).slope; });
  float* dx = call.out(0);
  const auto input_gradient = [=](float above, int64_t i, int64_t lane) {
    return batch_norm_gradient(above, centred(i, lane), offset[lane], slope[lane], gain[lane]);
  };
  if (call.outputs() == 4) {
    runs.for_each([=, dresidual = call.out(3)](int64_t i, int64_t lane) {
      const float above = upstream(i, lane);
      dresidual[i] = above;
      dx[i] = input_gradient(above, i, lane);
    });
  } else {
    runs.for_each(
        [=](int64_t i, int64_t lane) { dx[i] = input_gradient(upstream(i, lane), i, lane); });
  }
}

void frozen_gradient(const BatchNorm& op, const Call& call) {
  Runs runs(op, call);
  const float* gain = runs.spread(
      [&](int64_t c) { return call.in(1)[c] * inverse_deviation(call.in(2)[c], op.epsilon); });
  const float* above = call.in(0);
  float* dx = call.out(0);
  float* dresidual = call.outputs() == 2 ? call.out(1) : nullptr;
  if (op.relu) {
    float* rectified = dresidual != nullptr ? dresidual : dx;
    runs.for_each([=, y = call.in(3)](int64_t i, int64_t /*lane*/) {
      rectified[i] = rectify_gradient(above[i], y[i]);
    });
    above = rectified;
  } else if (dresidual != nullptr) {
    std::copy_n(above, call.tiles.inputs[0].elements(), dresidual);
  }
  runs.for_each([=](int64_t i, int64_t lane) { dx[i] = above[i] * gain[lane]; });
}

ISOTRAIN_WIDEST_VECTORS void batch_norm(const BatchNorm& op, const Call& call) {
  const float* dy = call.in(0);
  if (op.pass == BatchNorm::Pass::Training) {
    training(op, call);
  } else if (op.pass == BatchNorm::Pass::Evaluation) {
    evaluation(op, call);
  } else if (op.pass == BatchNorm::Pass::FrozenGradient) {
    frozen_gradient(op, call);
  } else if (op.relu) {
    gradient_from(op, call, [dy, y = call.in(4)](int64_t i, int64_t /*lane*/) {
      return rectify_gradient(dy[i], y[i]);
    });
  } else {
    gradient_from(op, call, [dy](int64_t i, int64_t /*lane*/) { return dy[i]; });
  }
}

}  // namespace

void add_batch_norm(KernelTable& table) { table.add(batch_norm); }

}  // namespace isotrain::cpu
