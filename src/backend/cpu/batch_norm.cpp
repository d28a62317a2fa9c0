#define HWY_TARGET_INCLUDE "backend/cpu/batch_norm.cpp"
#include "ir/ops/batch_norm.h"

#include <hwy/foreach_target.h>

#include <limits>

#include "backend/cpu/kernels.h"
#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/several-inl.h"
#include "backend/cpu/vectors/sums-inl.h"
#include "base/numerics/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// The channels and rows of one part of the kernel. It takes eight narrow rows as one, so that even
/// 8 channels fill the vectors. What belongs to a channel is then repeated along such a row.
///
/// Parts that divide the rows take the first pass of a training step or a gradient in one round,
/// and the second in the next.
class Channels {
 public:
  static constexpr int64_t kBlockRows = ColumnSums<2>::kBlockRows;

  Channels(const BatchNorm& op, const Call& call)
      : rows_(call.tiles.inputs[0].rows()),
        workspace_(op, call),
        sums_(call, workspace_, call.tiles.inputs[0].c < kWideRow ? kColumnLanes : 1),
        own_(sums_.columns()),
        fold_(sums_.fold()) {}

  ColumnSums<2>& sums() { return sums_; }
  /// The rows of its last pass.
  std::pair<int64_t, int64_t> own_rows() const { return sums_.of_rows().of(rows_, kBlockRows); }

  int64_t begin() const { return own_.first; }
  int64_t end() const { return own_.first + own_.count; }
  /// Of the tile.
  int64_t count() const { return own_.pitch; }
  double rows() const { return static_cast<double>(rows_); }

  /// Computes `of(channel)` once for each, and returns a function that looks it up.
  template <class Of>
  auto each(Of of) {
    auto* values = workspace_.take<decltype(of(0))>(own_.count);
    for (int64_t i = 0; i < own_.count; ++i) values[i] = of(own_.first + i);
    return [values, first = own_.first](int64_t c) { return values[c - first]; };
  }

  /// An array with `of(channel)` in each column.
  template <class Of>
  const float* spread(Of of) {
    auto* values = workspace_.take<float>(fold_ * own_.count);
    for (int64_t i = 0; i < own_.count; ++i) values[i] = static_cast<float>(of(own_.first + i));
    for (int64_t i = 1; i < fold_; ++i) std::copy_n(values, own_.count, values + i * own_.count);
    return values;
  }

  /// Calls `visit(length, place)` for the rows from `first` on, up to `most` of them.
  /// `place(column, count)` gives a vector's.
  template <class Visit>
  HWY_FLATTEN void for_each_row(Visit visit, int64_t first, int64_t most) const {
    const Columns own = own_;
    const int64_t ahead =
        own.are_all() ? kFloatsInFlight : ceil_div(kFloatsInFlight, own.count) * own.pitch;
    for (int64_t row = first, end = first + std::min(most, rows_ - first), fold = fold_; row < end;
         row += fold) {
      visit(std::min(fold, end - row) * own.count, [=](int64_t i, int64_t n) {
        return Place{row, row * own.pitch + own.first + i, i, n, ahead};
      });
    }
  }

  /// Calls `visit(Place)` for each vector of its own rows.
  template <class Visit>
  void for_each(Visit visit) const {
    const auto [first, end] = own_rows();
    for_each(visit, first, end - first);
  }

  template <class Visit>
  HWY_FLATTEN void for_each(Visit visit, int64_t first, int64_t most) const {
    for_each_row(
        [visit](int64_t length, auto place) {
          for_each_vector(length, [&](int64_t i, int64_t n) { visit(place(i, n)); });
        },
        first, most);
  }

  /// Calls `visit(first element, length)` for short pieces of a block, and meanwhile asks for the
  /// next block of some tiles.
  template <class Visit>
  void for_each_piece(int64_t first, std::initializer_list<const float*> tiles, Visit visit) const {
    constexpr int64_t kPiece = 128;
    const int64_t rows = std::min(kBlockRows, rows_ - first);
    const int64_t together = own_.are_all() ? rows : 1;
    for (int64_t row = first; row < first + rows; row += together) {
      for (int64_t at = row * own_.pitch + own_.first, end = at + together * own_.count; at < end;
           at += kPiece) {
        const int64_t length = std::min(kPiece, end - at);
        for (const float* tile : tiles) {
          for (int64_t i = 0; i < length; i += 16)
            prefetch(tile + at + i + kBlockRows * own_.pitch);
        }
        visit(at, length);
      }
    }
  }

 private:
  int64_t rows_;
  Workspace workspace_;
  ColumnSums<2> sums_;
  Columns own_;
  int64_t fold_;
};

HWY_INLINE Vector<> element(const float* tile, const Place& place) {
  prefetch(tile + place.at + place.ahead);
  return load(tile + place.at, place.count);
}

HWY_INLINE void write(float* tile, const Place& place, Vector<> value) {
  prefetch(tile + place.at + place.ahead);
  store(tile + place.at, value, place.count);
}

HWY_INLINE Vector<> channel(const float* spread, const Place& place) {
  return load(spread + place.column, place.count);
}

/// The gradient before the ReLU, if there is a `y`.
HWY_INLINE Vector<> upstream(const float* dy, const float* y, const Place& place) {
  const Vector<> above = element(dy, place);
  return y != nullptr ? rectify_gradient(above, element(y, place)) : above;
}

/// What x becomes before the residual and the activation.
struct Affine {
  template <class Mean, class Inverse>
  Affine(Channels& channels, Mean mean_of, Inverse inverse, const float* scales,
         const float* shifts)
      : mean(channels.spread(mean_of)),
        gain(channels.spread([&](int64_t c) { return scales[c] * inverse(c); })),
        shift(shifts != nullptr ? channels.spread([&](int64_t c) { return shifts[c]; }) : nullptr) {
  }

  HWY_INLINE Vector<> operator()(Vector<> x, const Place& at) const {
    return batch_norm_output(x, channel(mean, at), channel(gain, at), channel(shift, at));
  }

  const float *mean, *gain, *shift;
};

/// SiLU is common, and its formula so long that the core needs several vectors side by side.
HWY_FLATTEN void activate_silu(const Channels& channels, const Affine affine, const float* x,
                               const float* dy, float* y, int64_t first) {
  channels.for_each_row(
      [=](int64_t length, auto place) {
        const auto argument = [&](int64_t i, int64_t n) {
          return affine(element(x, place(i, n)), place(i, n));
        };
        if (dy == nullptr) {
          return map_row(
              length, argument, [](auto of) { return Logistic(of).silu(); },
              [&](int64_t i, int64_t n, Vector<> value) { write(y, place(i, n), value); });
        }
        map_row(
            length, argument, [](auto of) { return Logistic(of).silu_slope(); },
            [&](int64_t i, int64_t n, Vector<> slope) {
              write(y, place(i, n), element(dy, place(i, n)) * slope);
            });
      },
      first, Channels::kBlockRows);
}

/// Leaves a block's activations in output 0, or with `dy` the gradients of their arguments.
void activate(const Unary& function, const Call& call, const Channels& channels,
              const Affine& affine, const float* x, const float* dy, int64_t first) {
  float* y = call.out(0);
  if (function.op == UnaryOp::Silu && call.stored == DType::F32)
    return activate_silu(channels, affine, x, dy, y, first);
  channels.for_each(
      [=](const Place& at) { store(y + at.at, affine(load(x + at.at, at.count), at), at.count); },
      first, Channels::kBlockRows);
  const MapStep step = dy != nullptr ? MapStep::gradient(function) : MapStep::unary(function);
  const auto apply = [&](int64_t at, int64_t length) {
    const std::span piece(y + at, length);
    if (call.stored != DType::F32) round_to(call.stored, piece);
    apply_step(step, (dy != nullptr ? dy : y) + at, y + at, y + at, piece);
    if (call.stored != DType::F32) round_to(call.stored, piece);
  };
  dy != nullptr ? channels.for_each_piece(first, {x, y, dy}, apply)
                : channels.for_each_piece(first, {x, y}, apply);
}

void normalize(const BatchNorm& op, const Call& call, const Channels& channels,
               const Affine affine) {
  if (const std::optional<Unary> function = op.activation) {
    for (auto [first, end] = channels.own_rows(); first < end; first += Channels::kBlockRows)
      activate(*function, call, channels, affine, call.in(0), nullptr, first);
    return;
  }
  const float* residual =
      call.inputs() > op.residual_input() ? call.in(op.residual_input()) : nullptr;
  const float floor = op.relu ? 0 : -std::numeric_limits<float>::infinity();
  channels.for_each([=, x = call.in(0), y = call.out(0)](const Place& at) {
    const Vector<> own = affine(element(x, at), at);
    write(y, at, rectify(residual != nullptr ? own + element(residual, at) : own, floor));
  });
}

void training(const BatchNorm& op, const Call& call, Channels& channels) {
  const float* x = call.in(0);
  const float* origin = channels.spread([&](int64_t c) { return x[c]; });
  const bool has_sums = channels.sums().add_all([=](const Place& at) {
    const Vector<> offset = element(x, at) - channel(origin, at);
    return Terms<2>{{offset, offset * offset}};
  });
  if (!has_sums) return;
  const auto moments = channels.each([&](int64_t c) {
    return ChannelMoments(channels.sums().total(0, c), channels.sums().total(1, c), channels.rows(),
                          op.epsilon, x[c]);
  });
  for (int64_t c = channels.begin(); channels.sums().leads() && c < channels.end(); ++c) {
    call.out(1)[c] = call.out(2)[c] = moments(c).mean;
    call.out(1)[channels.count() + c] = moments(c).inverse;
    call.out(3)[c] = moments(c).unbiased_variance;
  }
  normalize(op, call, channels,
            {channels, [&](int64_t c) { return moments(c).mean; },
             [&](int64_t c) { return moments(c).inverse; }, call.in(1), call.in(2)});
}

/// The second pass. `above(x, Place)` is the gradient before the activation.
template <class Above>
void finish_gradient(const Call& call, Channels& channels, const Affine& affine, Above above) {
  const auto of = channels.each([&, inverse = call.in(3) + channels.count()](int64_t c) {
    return ChannelGradients(channels.sums().total(0, c), channels.sums().total(1, c),
                            channels.rows(), inverse[c]);
  });
  for (int64_t c = channels.begin(); channels.sums().leads() && c < channels.end(); ++c) {
    call.out(1)[c] = of(c).dscale;
    call.out(2)[c] = of(c).dshift;
  }
  const float* offset = channels.spread([&](int64_t c) { return of(c).offset; });
  const float* slope = channels.spread([&](int64_t c) { return of(c).slope; });
  channels.for_each([=, x = call.in(1), dx = call.out(0)](const Place& at) {
    const Vector<> value = element(x, at);
    write(dx, at,
          batch_norm_gradient(above(value, at), value - channel(affine.mean, at),
                              channel(offset, at), channel(slope, at), channel(affine.gain, at)));
  });
}

void gradient(const BatchNorm& op, const Call& call, Channels& channels) {
  const float* dy = call.in(0);
  const float* x = call.in(1);
  const Affine affine(
      channels, [&](int64_t c) { return call.in(3)[c]; },
      [&](int64_t c) { return call.in(3)[channels.count() + c]; }, call.in(2),
      op.activation ? call.in(4) : nullptr);
  const auto terms = [=](auto above) {
    return [=](const Place& at) {
      const Vector<> value = element(x, at);
      const Vector<> own = above(value, at);
      return Terms<2>{{own, own * (value - channel(affine.mean, at))}};
    };
  };
  const auto from = [=](const float* tile) {
    return [=](Vector<> /*x*/, const Place& at) { return element(tile, at); };
  };
  const Unary function = op.activation.value_or(Unary{});
  if (op.activation && function.op == UnaryOp::Relu && call.stored == DType::F32) {
    const auto rectified = [=](Vector<> value, const Place& at) {
      return rectify_gradient(element(dy, at), affine(value, at));
    };
    if (channels.sums().add_all(terms(rectified)))
      finish_gradient(call, channels, affine, rectified);
    return;
  }
  if (op.activation) {
    const auto prepare = [&](int64_t first) {
      activate(function, call, channels, affine, x, dy, first);
    };
    if (channels.sums().add_all(terms(from(call.out(0))), prepare))
      finish_gradient(call, channels, affine, from(call.out(0)));
    return;
  }
  // The first pass leaves what has passed the ReLU, so that the second has one tile less to read.
  const float* y = op.relu ? call.in(4) : nullptr;
  float* dresidual = call.outputs() == 4 ? call.out(3) : nullptr;
  float* kept = dresidual != nullptr || y == nullptr ? dresidual : call.out(0);
  const bool has_sums = channels.sums().add_all(terms([=](Vector<> /*x*/, const Place& at) {
    const Vector<> above = upstream(dy, y, at);
    if (kept != nullptr) write(kept, at, above);
    return above;
  }));
  if (has_sums) finish_gradient(call, channels, affine, from(kept != nullptr ? kept : dy));
}

void frozen_gradient(const BatchNorm& op, const Call& call, Channels& channels) {
  const float* gain = channels.spread(
      [&](int64_t c) { return call.in(1)[c] * inverse_deviation(call.in(2)[c], op.epsilon); });
  const float* y = op.relu ? call.in(3) : nullptr;
  float* dresidual = call.outputs() == 2 ? call.out(1) : nullptr;
  channels.for_each([=, dy = call.in(0), dx = call.out(0)](const Place& at) {
    const Vector<> above = upstream(dy, y, at);
    if (dresidual != nullptr) write(dresidual, at, above);
    write(dx, at, above * channel(gain, at));
  });
}

void batch_norm(const BatchNorm& op, const Call& call) {
  Channels channels(op, call);
  if (channels.begin() == channels.end()) return;
  if (op.pass == BatchNorm::Pass::Training) {
    training(op, call, channels);
  } else if (op.pass == BatchNorm::Pass::Evaluation) {
    normalize(op, call, channels,
              {channels, [&](int64_t c) { return call.in(3)[c]; },
               [&](int64_t c) { return inverse_deviation(call.in(4)[c], op.epsilon); }, call.in(1),
               call.in(2)});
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
