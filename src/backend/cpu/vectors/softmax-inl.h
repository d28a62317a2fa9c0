#if defined(ISOTRAIN_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_SOFTMAX_INL_H
#undef ISOTRAIN_SOFTMAX_INL_H
#else
#define ISOTRAIN_SOFTMAX_INL_H
#endif

#include "backend/cpu/vectors/several-inl.h"
#include "backend/cpu/vectors/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

/// The softmax of a vector of queries, whose scores have a row for each key.
class KeySoftmax {
 public:
  KeySoftmax(float* scores, int64_t keys, int64_t stride, float scale)
      : scores_(scores), keys_(keys), stride_(stride), scale_(scale) {}

  /// Turns the scores into weights. Returns the largest of them, and the denominator.
  HWY_NOINLINE HWY_FLATTEN void normalize(Vector<>& largest, Vector<>& sum) const {
    Vector<> most[2] = {load(scores_), load(scores_ + (keys_ - 1) * stride_)};
    for (int64_t key = 0; key + 1 < keys_; key += 2) {
      for (int i = 0; i < 2; ++i) most[i] = hn::Max(most[i], load(scores_ + (key + i) * stride_));
    }
    largest = softmax_shift(hn::Max(most[0], most[1]) * scale_);
    sum = softmax_denominator(
        exponentiate(largest, [](int64_t /*at*/, Vector<> weight) { return weight; }));
    const Vector<> share = 1.0F / sum;
    for_each_key([&](int64_t at) { store(scores_ + at, load(scores_ + at) * share); });
  }

  /// The same by the log of the denominators. Returns the mean of `values` under the weights.
  HWY_NOINLINE HWY_FLATTEN void restore(const Vector<>& log_sum, const float* values,
                                        Vector<>& mean) const {
    mean = exponentiate(log_sum,
                        [=](int64_t at, Vector<> weight) { return weight * load(values + at); });
  }

  HWY_NOINLINE HWY_FLATTEN void mean_of(const float* values, Vector<>& mean) const {
    LaneSums sums;
    for (int64_t key = 0; key < keys_; ++key)
      sums.add(key, load(scores_ + key * stride_) * load(values + key * stride_));
    mean = join_vectors<kRowLanes>(sums.of);
  }

  /// Calls `visit(offset of a key's row)`.
  template <class Visit>
  HWY_INLINE void for_each_key(Visit visit) const {
    for (int64_t at = 0, stride = stride_, end = keys_ * stride; at < end; at += stride) visit(at);
  }

 private:
  struct LaneSums {
    HWY_INLINE LaneSums() {
      for (Vector<>& sum : of) sum = zeros();
    }
    HWY_INLINE void add(uint64_t key, Vector<> term) {
      of[key % kRowLanes] = of[key % kRowLanes] + term;
    }

    Vector<> of[kRowLanes];
  };

  /// Sums `term(offset, exponential)` over the keys.
  template <class Term>
  HWY_INLINE Vector<> exponentiate(Vector<> shift, Term term) const {
    LaneSums sums;
    float* scores = scores_;
    const int64_t stride = stride_;
    map_row(
        keys_ * kLanes,
        [=](uint64_t i, int64_t /*count*/) { return load(scores + i / kLanes * stride); },
        [shift, scale = scale_](auto score) { return exponential(score * scale - shift); },
        [&](uint64_t i, int64_t /*count*/, Vector<> weight) {
          const auto at = static_cast<int64_t>(i / kLanes) * stride;
          store(scores + at, weight);
          sums.add(i / kLanes, term(at, weight));
        });
    return join_vectors<kRowLanes>(sums.of);
  }

  float* scores_;
  int64_t keys_, stride_;
  float scale_;
};

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
