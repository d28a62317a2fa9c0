#if defined(ISOTRAIN_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_SUMS_INL_H
#undef ISOTRAIN_SUMS_INL_H
#else
#define ISOTRAIN_SUMS_INL_H
#endif

#include "backend/common/kernel_table.h"
#include "backend/cpu/vectors/vector-inl.h"
#include "ir/scratch/workspace.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

// The sums along a row and down a column, in the lanes of base/numerics/order.h.

template <int N>
HWY_INLINE float join_lanes(Vector<N> lanes) {
  if constexpr (N == 1) {
    return hn::GetLane(lanes);
  } else {
    const Lanes<N / 2> half;
    return join_lanes<N / 2>(hn::LowerHalf(half, lanes) + hn::UpperHalf(half, lanes));
  }
}

template <int kCount>
HWY_INLINE Vector<> join_vectors(Vector<>* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    ISOTRAIN_UNROLL
    for (int i = 0; i < kCount / 2; ++i) vectors[i] = vectors[i] + vectors[i + kCount / 2];
    return join_vectors<kCount / 2>(vectors);
  }
}

/// Sums `term(first, count)` over the vectors of a row.
template <class Term>
HWY_INLINE HWY_FLATTEN float row_sum(int64_t length, Term term) {
  constexpr int kVectors = kRowLanes / kLanes;
  Vector<> sums[kVectors];
  for (Vector<>& sum : sums) sum = zeros();
  int64_t first = 0;
  for (; first + kRowLanes <= length; first += kRowLanes) {
    ISOTRAIN_UNROLL
    for (int i = 0; i < kVectors; ++i) sums[i] = sums[i] + term(first + i * kLanes, kLanes);
  }
  ISOTRAIN_UNROLL
  for (int i = 0; i < kVectors; ++i, first += kLanes) {
    if (first >= length) break;
    const int64_t count = std::min<int64_t>(length - first, kLanes);
    sums[i] = sums[i] + hn::IfThenElseZero(hn::FirstN(Lanes<kLanes>(), count), term(first, count));
  }
  return join_lanes<kLanes>(join_vectors<kVectors>(sums));
}

/// A vector's place in a tile.
struct Place {
  int64_t row;
  int64_t at;      ///< of its first element
  int64_t column;  ///< in a row, or in several that are taken as one
  int64_t count;
  int64_t ahead = 0;  ///< from `at` to a vector whose turn comes when its line could have arrived
};

/// In the time that so many floats take, a line comes from memory.
inline constexpr int64_t kFloatsInFlight = 1024;

template <int K>
struct Terms {
  Vector<> of[K];
};

/// The columns of a tile that one part of a kernel takes, in whole lines of the cache.
struct Columns {
  Columns(const Shape& tile, const KernelPart& part)
      : first(part.of(tile.c, 16).first),
        count(part.of(tile.c, 16).second - first),
        pitch(tile.c) {}

  /// Whether rows follow each other without a gap.
  bool are_all() const { return count == pitch; }

  int64_t first, count, pitch;
};

/// The sums of K quantities down the columns of input 0's shape, as one part of a kernel takes
/// them. The op must declare `column_sums_workspace` and `column_sums_rounds`, and this must be the
/// first to take of the workspace.
template <int K>
class ColumnSums {
 public:
  /// The rows of a block pass through the registers together.
  static constexpr int64_t kBlockRows = 4 * kColumnLanes;

  /// `fold` rows, 1 or 8, are taken as one, so that narrow rows fill the vectors.
  ColumnSums(const Call& call, Workspace& workspace, int64_t fold = 1)
      : rows_(call.tiles.inputs[0].rows()),
        of_rows_(sums_by_rows(call.tiles.inputs[0], call.at.part.count) ? call.at.part
                                                                        : KernelPart()),
        own_(call.tiles.inputs[0], of_rows_.count > 1 ? KernelPart() : call.at.part),
        fold_(own_.are_all() ? fold : 1),
        run_lanes_(std::min<int64_t>(ceil_div(rows_, kRun), kRowLanes)),
        lanes_ahead_(
            round_up(ceil_div(kFloatsInFlight, 4 * std::max<int64_t>(own_.count, 1)), fold_)),
        runs_(workspace.take<float>(K * ceil_div(rows_, kRun) * own_.count)),
        lanes_(workspace.take<float>(K * kColumnLanes * own_.count)),
        totals_(workspace.take<double>(K * run_lanes_ * own_.count)) {
    if (of_rows_.shares_workspace())
      runs_ = reinterpret_cast<float*>(call.at.workspace);  // the first part's
  }

  const Columns& columns() const { return own_; }
  int64_t fold() const { return fold_; }
  /// The whole, if the parts divide the columns.
  const KernelPart& of_rows() const { return of_rows_; }
  /// Whether it is the part that stores what there is one of for each of its columns.
  bool leads() const { return of_rows_.number == 0; }

  /// In the first round, takes `terms(Place)` for each vector of its rows, and `prepare(first row)`
  /// before each block of them. Returns whether the totals are known, as they are in the last.
  template <class Of, class Prepare>
  bool add_all(Of terms, Prepare prepare) {
    std::fill_n(lanes_, K * kColumnLanes * own_.count, 0.0F);
    for (auto [first, end] = of_rows_.of(rows_, kRun); of_rows_.round == 0 && first < end;
         first += kBlockRows) {
      prepare(first);
      add_block(first, terms);
    }
    if (of_rows_.round + 1 < of_rows_.rounds) return false;
    add_runs();
    return true;
  }

  template <class Of>
  bool add_all(Of terms) {
    return add_all(terms, [](int64_t /*first*/) {});
  }

  double total(int k, int64_t column) const {
    return totals_[k * run_lanes_ * own_.count + column - own_.first];
  }

  void round_into(int k, float* sums) const {
    for (int64_t c = own_.first; leads() && c < own_.first + own_.count; ++c)
      sums[c] = static_cast<float>(total(k, c));
  }

 private:
  template <class Of>
  void add_block(int64_t first, Of terms) {
    if (first + kBlockRows <= rows_) {
      add_groups<kBlockRows / kColumnLanes>(first, kColumnLanes, terms);
    } else {
      for (int64_t row = first; row < rows_; row += kColumnLanes)
        add_groups<1>(row, std::min<int64_t>(kColumnLanes, rows_ - row), terms);
    }
    if (first + kBlockRows >= rows_ || (first + kBlockRows) % kRun == 0) close_run(first / kRun);
  }

  template <int kGroups, class Of>
  HWY_FLATTEN void add_groups(int64_t first, int64_t rows, Of terms) {
    const int64_t columns = own_.count, pitch = own_.pitch, start = own_.first;
    for (int64_t lane = 0; lane < rows; lane += fold_) {
      float* kept = lanes_ + lane * columns;
      const int64_t later = lane + lanes_ahead_;
      const int64_t ahead =
          (later / kColumnLanes * kBlockRows + later % kColumnLanes - lane) * pitch;
      for_each_vector(std::min(fold_, rows - lane) * columns, [&](int64_t column, int64_t count) {
        Vector<> sums[K];
        ISOTRAIN_UNROLL
        for (int k = 0; k < K; ++k)
          sums[k] = load(kept + k * kColumnLanes * columns + column, count);
        ISOTRAIN_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          const int64_t row = first + group * kColumnLanes + lane;
          const Terms<K> next =
              terms(Place{row, row * pitch + start + column, column, count, ahead});
          ISOTRAIN_UNROLL
          for (int k = 0; k < K; ++k) sums[k] = sums[k] + next.of[k];
        }
        ISOTRAIN_UNROLL
        for (int k = 0; k < K; ++k)
          store(kept + k * kColumnLanes * columns + column, sums[k], count);
      });
    }
  }

  /// `halving_sum` for all columns. The lanes that are not `used` would hold zeros.
  template <class T>
  void join(T* lanes, int64_t used) const {
    for (int64_t half = kRowLanes / 2; half > 0; half /= 2) {
      const int64_t elements = (std::min(used, 2 * half) - half) * own_.count;
      for (int64_t i = 0; i < elements; ++i) lanes[i] += lanes[half * own_.count + i];
    }
  }

  void close_run(int64_t run) {
    for (int k = 0; k < K; ++k) {
      float* lanes = lanes_ + k * kColumnLanes * own_.count;
      join(lanes, kColumnLanes);
      std::copy_n(lanes, own_.count, runs_ + (run * K + k) * own_.count);
      std::fill_n(lanes, kColumnLanes * own_.count, 0.0F);
    }
  }

  void add_runs() {
    const int64_t columns = own_.count;
    std::fill_n(totals_, K * run_lanes_ * columns, 0.0);
    for (int k = 0; k < K; ++k) {
      for (int64_t run = 0; run * kRun < rows_; ++run) {
        double* totals = totals_ + (k * run_lanes_ + run % kRowLanes) * columns;
        const float* sums = runs_ + (run * K + k) * columns;
        for (int64_t c = 0; c < columns; ++c) totals[c] += sums[c];
      }
      join(totals_ + k * run_lanes_ * columns, run_lanes_);
    }
  }

  int64_t rows_;
  KernelPart of_rows_;
  Columns own_;
  int64_t fold_, run_lanes_, lanes_ahead_;
  float *runs_, *lanes_;
  double* totals_;
};

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
