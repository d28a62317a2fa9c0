#define HWY_TARGET_INCLUDE "backend/cpu/attention.cpp"
#include "ir/scratch/attention.h"

#include <hwy/foreach_target.h>

#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/sums-inl.h"
#include "backend/cpu/vectors/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// Attention for one head of one sample at a time, on padded copies that stay in cache. A matrix of
/// scores has a row for each key and a lane for each query of a block, so that a softmax runs down
/// the rows.
class Heads {
 public:
  Heads(const Attention& op, const Call& call, const Shape& qkv)
      : tokens_(qkv.w),
        head_width_(op.head_width),
        channels_(qkv.c / 3),
        scratch_(tokens_, head_width_),
        scale_(1 / std::sqrt(static_cast<float>(head_width_))),
        workspace_(op, call) {}

  void forward(const Call& call) {
    float* queries = take_rows();
    float* keys = take_rows();
    float* values = take_rows();
    float* y = take_rows();
    float* transposed = workspace_.take<float>(scratch_.width * scratch_.stride);
    float* weights = take_scores();
    for (int64_t head = 0; head < heads(call); ++head) {
      gather_qkv(call.in(0), head, queries, keys, values);
      for (int64_t first = 0; first < tokens_; first += scratch_.queries) {
        const int64_t count = block_at(first);
        score(keys, queries, first, transposed, weights);
        for (int64_t i = 0; i < count; i += kLanes)
          softmax(weights + i, call.out(1) + head * tokens_ + first + i, count - i);
        mix_keys(weights, values, first, y);
      }
      scatter(y, 1, call.out(0) + start(head, 1), channels_);
    }
  }

  void gradient(const Call& call) {
    float* queries = take_rows();
    float* keys = take_rows();
    float* values = take_rows();
    float* dy = take_rows();
    float* dqueries = take_rows();
    float* dkeys = take_rows();
    float* dvalues = take_rows();
    float* transposed = workspace_.take<float>(scratch_.width * scratch_.stride);
    float* weights = take_scores();
    float* dscores = take_scores();
    for (int64_t head = 0; head < heads(call); ++head) {
      gather_qkv(call.in(1), head, queries, keys, values);
      gather(call.in(0) + start(head, 1), channels_, dy);
      for (int64_t first = 0; first < tokens_; first += scratch_.queries) {
        const int64_t count = block_at(first);
        score(keys, queries, first, transposed, weights);
        score(values, dy, first, transposed, dscores);
        for (int64_t i = 0; i < count; i += kLanes) {
          score_gradients(weights + i, dscores + i,
                          load(call.in(3) + head * tokens_ + first + i, count - i));
        }
        mix_queries(weights, dy, first, dvalues);
        mix_queries(dscores, queries, first, dkeys);
        mix_keys(dscores, keys, first, dqueries);
      }
      float* dqkv = call.out(0) + start(head, 3);
      scatter(dqueries, scale_, dqkv, 3 * channels_);
      scatter(dkeys, scale_, dqkv + channels_, 3 * channels_);
      scatter(dvalues, 1, dqkv + 2 * channels_, 3 * channels_);
    }
  }

 private:
  int64_t heads(const Call& call) const { return call.tiles.inputs[0].n * channels_ / head_width_; }
  int64_t block_at(int64_t first) const { return std::min(scratch_.queries, tokens_ - first); }
  int64_t lanes_at(int64_t first) const { return round_up(block_at(first), kLanes); }
  float* take_rows() { return workspace_.take<float>(scratch_.tokens * scratch_.width); }
  float* take_scores() { return workspace_.take<float>(tokens_ * scratch_.stride); }

  /// Where a head begins in a tile whose tokens have `parts` runs of all heads.
  int64_t start(int64_t head, int64_t parts) const {
    const int64_t first = head * head_width_;
    return first / channels_ * tokens_ * parts * channels_ + first % channels_;
  }

  void gather(const float* from, int64_t stride, float* rows) const {
    for (int64_t token = 0; token < tokens_; ++token, from += stride, rows += scratch_.width) {
      for (int64_t i = 0; i < scratch_.width; i += kLanes) {
        prefetch(from + i + kTokensAhead * stride);
        store(rows + i, i < head_width_ ? load(from + i, head_width_ - i) : zeros());
      }
    }
  }

  void gather_qkv(const float* qkv, int64_t head, float* queries, float* keys,
                  float* values) const {
    gather(qkv + start(head, 3), 3 * channels_, queries);
    gather(qkv + start(head, 3) + channels_, 3 * channels_, keys);
    gather(qkv + start(head, 3) + 2 * channels_, 3 * channels_, values);
  }

  void scatter(const float* rows, float factor, float* to, int64_t stride) const {
    for (int64_t token = 0; token < tokens_; ++token, to += stride, rows += scratch_.width) {
      for (int64_t i = 0; i < head_width_; i += kLanes) {
        prefetch(to + i + kTokensAhead * stride);
        store(to + i, load(rows + i) * factor, head_width_ - i);
      }
    }
  }

  /// The products of all rows `by_key` with a block of the rows `by_query`.
  void score(const float* by_key, const float* by_query, int64_t first, float* transposed,
             float* scores) const {
    transpose([&](int64_t i) { return by_query + (first + i) * scratch_.width; }, block_at(first),
              scratch_.width, transposed, scratch_.stride);
    multiply({tokens_, lanes_at(first), head_width_, by_key, scratch_.width, 1, transposed,
              scratch_.stride, scores, scratch_.stride});
  }

  /// For each query of the block, the weighted sum of the rows `by_key`.
  void mix_keys(const float* weights, const float* by_key, int64_t first, float* result) const {
    multiply({block_at(first), scratch_.width, tokens_, weights, 1, scratch_.stride, by_key,
              scratch_.width, result + first * scratch_.width, scratch_.width});
  }

  /// For each key, the weighted sum of the rows `by_query`, over this block and those before it.
  void mix_queries(const float* weights, const float* by_query, int64_t first,
                   float* result) const {
    multiply({tokens_, scratch_.width, block_at(first), weights, scratch_.stride, 1,
              by_query + first * scratch_.width, scratch_.width, result, scratch_.width,
              first > 0});
  }

  /// Of `term(offset of a key's row)`, for a vector of queries.
  template <class Term>
  HWY_FLATTEN Vector<> sum_over_keys(Term term) const {
    Vector<> sums[kRowLanes];
    for (Vector<>& sum : sums) sum = zeros();
    const int64_t stride = scratch_.stride;
    for (int64_t key = 0, end = tokens_; key < end; ++key)
      sums[key % kRowLanes] = sums[key % kRowLanes] + term(key * stride);
    return join_vectors<kRowLanes>(sums);
  }

  /// Turns a vector's queries' scores into weights, and saves the logs of their denominators.
  void softmax(float* scores, float* saved, int64_t count) const {
    const int64_t stride = scratch_.stride;
    const int64_t end = tokens_ * stride;
    Vector<> largest = load(scores);
    for (int64_t at = 0; at < end; at += stride) largest = hn::Max(largest, load(scores + at));
    largest = largest * scale_;
    const Vector<> sum = sum_over_keys([&, scale = scale_](int64_t at) {
      const Vector<> weight = exponential(load(scores + at) * scale - largest);
      store(scores + at, weight);
      return weight;
    });
    const Vector<> share = 1.0F / sum;
    for (int64_t at = 0; at < end; at += stride) store(scores + at, load(scores + at) * share);
    std::array<float, kLanes> logs;
    store(logs.data(), sum);
    for (int i = 0; i < kLanes && i < count; ++i) logs[i] = logarithm(logs[i]);
    store(saved, largest + load(logs.data()), count);
  }

  /// Turns scores into weights, and the weights' gradients into the scores'.
  void score_gradients(float* scores, float* gradients, Vector<> log_sum) const {
    const Vector<> expected = sum_over_keys([&, scale = scale_](int64_t at) {
      const Vector<> weight = exponential(load(scores + at) * scale - log_sum);
      store(scores + at, weight);
      return weight * load(gradients + at);
    });
    const int64_t stride = scratch_.stride;
    for (int64_t at = 0, end = tokens_ * stride; at < end; at += stride)
      store(gradients + at, softmax_gradient(load(scores + at), load(gradients + at), expected));
  }

  static constexpr int64_t kTokensAhead = 8;

  int64_t tokens_, head_width_, channels_;
  HeadScratch scratch_;
  float scale_;
  Workspace workspace_;
};

void attention(const Attention& op, const Call& call) {
  Heads heads(op, call, op.qkv(call.tiles));
  op.pass == Attention::Pass::Forward ? heads.forward(call) : heads.gradient(call);
}

}  // namespace

void add_attention(KernelTable& table) { table.add(attention); }

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
