#define HWY_TARGET_INCLUDE "backend/cpu/batch_norm.cpp"
#include "ir/ops/batch_norm.h"

#include <hwy/foreach_target.h>

#include <limits>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// The channels of one part of the kernel. It takes eight narrow rows as one, so that even 8
/// channels fill the vectors. What belongs to a channel is then repeated along such a row.
class Channels {
 public:
  Channels(const BatchNorm& op, const Call& call)
      : rows_(call.tiles.inputs[0].rows()),
        own_(call.tiles.inputs[0], call.at.part),
        fold_(own_.are_all() && own_.count < kWideRow ? kColumnLanes : 1),
        workspace_(op, call) {}

  int64_t begin() const { return own_.first; }
  int64_t end() const { return own_.first + own_.count; }
  /// Of the tile.
  int64_t count() const { return own_.pitch; }
  double rows() const { return static_cast<double>(rows_); }

  /// An array with `of(channel)` in each column.
  template <class Of>
  const float* spread(Of of) {
    auto* values = workspace_.take<float>(fold_ * own_.count);
    for (int64_t i = 0; i < own_.count; ++i) values[i] = static_cast<float>(of(own_.first + i));
    for (int64_t i = 1; i < fold_; ++i) std::copy_n(values, own_.count, values + i * own_.count);
    return values;
  }

  /// Calls `visit(Place)` for each vector.
  template <class Visit>
  HWY_FLATTEN void for_each(Visit visit) const {
    const Columns own = own_;
    for (int64_t row = 0, rows = rows_, fold = fold_; row < rows; row += fold) {
      for_each_vector(std::min(fold, rows - row) * own.count, [&](int64_t i, int64_t n) {
        visit(Place{row, row * own.pitch + own.first + i, i, n});
      });
    }
  }

  template <class Of>
  ColumnSums<2> sums(Of terms) {
    ColumnSums<2> all(rows_, own_, workspace_, fold_);
    all.add_all(terms);
    return all;
  }

  /// Far enough that a line has come from memory when its turn comes, and in this part's columns.
  int64_t floats_ahead() const {
    return own_.are_all() ? 1024 : ceil_div(1024, own_.count) * own_.pitch;
  }

 private:
  int64_t rows_;
  Columns own_;
  int64_t fold_;
  Workspace workspace_;
};

HWY_INLINE Vector<> element(const float* tile, const Place& place, int64_t ahead) {
  prefetch(tile + place.at + ahead);
  return load(tile + place.at, place.count);
}

HWY_INLINE void write(float* tile, const Place& place, int64_t ahead, Vector<> value) {
  prefetch(tile + place.at + ahead);
  store(tile + place.at, value, place.count);
}

HWY_INLINE Vector<> channel(const float* spread, const Place& place) {
  return load(spread + place.column, place.count);
}

/// The gradient before the ReLU, if there is a `y`.
HWY_INLINE Vector<> upstream(const float* dy, const float* y, const Place& place, int64_t ahead) {
  const Vector<> above = element(dy, place, ahead);
  return y != nullptr ? rectify_gradient(above, element(y, place, ahead)) : above;
}

template <class Inverse>
void normalize(const BatchNorm& op, const Call& call, Channels& channels, const float* means,
               Inverse inverse) {
  const int64_t ahead = channels.floats_ahead();
  const float* mean = channels.spread([&](int64_t c) { return means[c]; });
  const float* gain = channels.spread([&](int64_t c) { return call.in(1)[c] * inverse(c); });
  const float* shift = channels.spread([&](int64_t c) { return call.in(2)[c]; });
  const float* residual =
      call.inputs() > op.residual_input() ? call.in(op.residual_input()) : nullptr;
  const float floor = op.relu ? 0 : -std::numeric_limits<float>::infinity();
  channels.for_each([=, x = call.in(0), y = call.out(0)](const Place& at) {
    const Vector<> affine = batch_norm_output(element(x, at, ahead), channel(mean, at),
                                              channel(gain, at), channel(shift, at));
    write(y, at, ahead,
          rectify(residual != nullptr ? affine + element(residual, at, ahead) : affine, floor));
  });
}

void training(const BatchNorm& op, const Call& call, Channels& channels) {
  const int64_t ahead = channels.floats_ahead();
  const float* x = call.in(0);
  const float* origin = channels.spread([&](int64_t c) { return x[c]; });
  const ColumnSums<2> sums = channels.sums([=](const Place& at) {
    const Vector<> offset = element(x, at, ahead) - channel(origin, at);
    return Terms<2>{{offset, offset * offset}};
  });
  float* saved_mean = call.out(1);
  float* saved_inverse = saved_mean + channels.count();
  for (int64_t c = channels.begin(); c < channels.end(); ++c) {
    const ChannelMoments moments(sums.total(0, c - channels.begin()),
                                 sums.total(1, c - channels.begin()), channels.rows(), op.epsilon,
                                 x[c]);
    saved_mean[c] = call.out(2)[c] = moments.mean;
    saved_inverse[c] = moments.inverse;
    call.out(3)[c] = moments.unbiased_variance;
  }
  normalize(op, call, channels, saved_mean, [&](int64_t c) { return saved_inverse[c]; });
}

void gradient(const BatchNorm& op, const Call& call, Channels& channels) {
  const int64_t ahead = channels.floats_ahead();
  const float* dy = call.in(0);
  const float* x = call.in(1);
  const float* y = op.relu ? call.in(4) : nullptr;
  float* dresidual = call.outputs() == 4 ? call.out(3) : nullptr;
  const float* inverse = call.in(3) + channels.count();
  const float* mean = channels.spread([&](int64_t c) { return call.in(3)[c]; });
  // The first pass leaves what has passed the ReLU, so that the second has one tile less to read.
  float* kept = dresidual != nullptr || y == nullptr ? dresidual : call.out(0);
  const ColumnSums<2> sums = channels.sums([=](const Place& at) {
    const Vector<> above = upstream(dy, y, at, ahead);
    if (kept != nullptr) write(kept, at, ahead, above);
    return Terms<2>{{above, above * (element(x, at, ahead) - channel(mean, at))}};
  });
  const auto of = [&](int64_t c) {
    return ChannelGradients(sums.total(0, c - channels.begin()),
                            sums.total(1, c - channels.begin()), channels.rows(), inverse[c]);
  };
  for (int64_t c = channels.begin(); c < channels.end(); ++c) {
    call.out(1)[c] = of(c).dscale;
    call.out(2)[c] = of(c).dshift;
  }
  const float* gain = channels.spread([&](int64_t c) { return call.in(2)[c] * inverse[c]; });
  const float* offset = channels.spread([&](int64_t c) { return of(c).offset; });
  const float* slope = channels.spread([&](int64_t c) { return of(c).slope; });
  channels.for_each([=, above = kept != nullptr ? kept : dy, dx = call.out(0)](const Place& at) {
    write(dx, at, ahead,
          batch_norm_gradient(element(above, at, ahead), element(x, at, ahead) - channel(mean, at),
                              channel(offset, at), channel(slope, at), channel(gain, at)));
  });
}

void frozen_gradient(const BatchNorm& op, const Call& call, Channels& channels) {
  const int64_t ahead = channels.floats_ahead();
  const float* gain = channels.spread(
      [&](int64_t c) { return call.in(1)[c] * inverse_deviation(call.in(2)[c], op.epsilon); });
  const float* y = op.relu ? call.in(3) : nullptr;
  float* dresidual = call.outputs() == 2 ? call.out(1) : nullptr;
  channels.for_each([=, dy = call.in(0), dx = call.out(0)](const Place& at) {
    const Vector<> above = upstream(dy, y, at, ahead);
    if (dresidual != nullptr) write(dresidual, at, ahead, above);
    write(dx, at, ahead, above * channel(gain, at));
  });
}

void batch_norm(const BatchNorm& op, const Call& call) {
  Channels channels(op, call);
  if (channels.begin() == channels.end()) return;
  if (op.pass == BatchNorm::Pass::Training) {
    training(op, call, channels);
  } else if (op.pass == BatchNorm::Pass::Evaluation) {
    normalize(op, call, channels, call.in(3),
              [&](int64_t c) { return inverse_deviation(call.in(4)[c], op.epsilon); });
  } else if (op.pass == BatchNorm::Pass::FrozenGradient) {
    frozen_gradient(op, call, channels);
  } else {
    gradient(op, call, channels);
  }
}

}  // namespace

void add_batch_norm(KernelTable& table) { table.add(batch_norm); }

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
