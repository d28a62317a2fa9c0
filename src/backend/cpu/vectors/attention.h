#pragma once

#include "backend/cpu/vectors/matrices.h"

namespace isotrain::cpu::ISOTRAIN_VECTORS {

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
    float* turned = workspace_.take<float>(scratch_.width * scratch_.queries);
    float* weights = take_scores();
    for (int64_t head = 0; head < heads(call); ++head) {
      gather_qkv(call.in(0), head, queries, keys, values);
      for (int64_t first = 0; first < tokens_; first += scratch_.queries) {
        const int64_t count = block_at(first);
        score(keys, queries, first, turned, weights);
        for (int64_t i = 0; i < count; i += kLanes)
          softmax(weights + i, lanes_at(first), call.out(1) + head * tokens_ + first + i,
                  count - i);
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
    float* turned = workspace_.take<float>(scratch_.width * scratch_.queries);
    float* weights = take_scores();
    float* dscores = take_scores();
    for (int64_t head = 0; head < heads(call); ++head) {
      gather_qkv(call.in(1), head, queries, keys, values);
      gather(call.in(0) + start(head, 1), channels_, 1, dy);
      for (int64_t first = 0; first < tokens_; first += scratch_.queries) {
        const int64_t count = block_at(first);
        score(keys, queries, first, turned, weights);
        score(values, dy, first, turned, dscores);
        for (int64_t i = 0; i < count; i += kLanes) {
          softmax_gradient(weights + i, dscores + i, lanes_at(first),
                           load_some(call.in(3) + head * tokens_ + first + i, count - i));
        }
        mix_queries(weights, dy, first, dvalues);
        mix_queries(dscores, queries, first, dkeys);
        mix_keys(dscores, keys, first, dqueries);
      }
      float* dqkv = call.out(0) + start(head, 3);
      scatter(dqueries, scale_, dqkv, 3 * channels_);
      scatter(dkeys, 1, dqkv + channels_, 3 * channels_);
      scatter(dvalues, 1, dqkv + 2 * channels_, 3 * channels_);
    }
  }

 private:
  int64_t heads(const Call& call) const { return call.tiles.inputs[0].n * channels_ / head_width_; }
  int64_t block_at(int64_t first) const { return std::min(scratch_.queries, tokens_ - first); }
  int64_t lanes_at(int64_t first) const { return round_up(block_at(first), kLanes); }
  float* take_rows() { return workspace_.take<float>(scratch_.tokens * scratch_.width); }
  float* take_scores() { return workspace_.take<float>(tokens_ * scratch_.queries); }

  /// Where a head begins in a tile whose tokens have `parts` runs of all heads.
  int64_t start(int64_t head, int64_t parts) const {
    const int64_t first = head * head_width_;
    return first / channels_ * tokens_ * parts * channels_ + first % channels_;
  }

  void gather(const float* from, int64_t stride, float factor, float* rows) const {
    for (int64_t token = 0; token < tokens_; ++token, from += stride, rows += scratch_.width) {
      for (int64_t i = 0; i < scratch_.width; i += kLanes) {
        prefetch(from + i + kTokensAhead * stride);
        store(rows + i, load_some(from + i, head_width_ - i) * factor);
      }
    }
    std::fill_n(rows, (scratch_.tokens - tokens_) * scratch_.width, 0.0F);
  }

  void gather_qkv(const float* qkv, int64_t head, float* queries, float* keys,
                  float* values) const {
    gather(qkv + start(head, 3), 3 * channels_, scale_, queries);
    gather(qkv + start(head, 3) + channels_, 3 * channels_, 1, keys);
    gather(qkv + start(head, 3) + 2 * channels_, 3 * channels_, 1, values);
  }

  void scatter(const float* rows, float factor, float* to, int64_t stride) const {
    for (int64_t token = 0; token < tokens_; ++token, to += stride, rows += scratch_.width) {
      for (int64_t i = 0; i < head_width_; i += kLanes) {
        prefetch(to + i + kTokensAhead * stride);
        store_some(to + i, load(rows + i) * factor, head_width_ - i);
      }
    }
  }

  /// The products of all rows `by_key` with a block of the rows `by_query`.
  void score(const float* by_key, const float* by_query, int64_t first, float* turned,
             float* scores) const {
    const int64_t lanes = lanes_at(first);
    transpose(by_query + first * scratch_.width, lanes, scratch_.width, turned);
    multiply(
        {tokens_, lanes, head_width_, by_key, scratch_.width, 1, turned, lanes, scores, lanes});
  }

  /// For each query of the block, the weighted sum of the rows `by_key`.
  void mix_keys(const float* weights, const float* by_key, int64_t first, float* result) const {
    multiply({block_at(first), scratch_.width, tokens_, weights, 1, lanes_at(first), by_key,
              scratch_.width, result + first * scratch_.width, scratch_.width});
  }

  /// For each key, the weighted sum of the rows `by_query`, over this block and those before it.
  void mix_queries(const float* weights, const float* by_query, int64_t first,
                   float* result) const {
    multiply({tokens_, scratch_.width, block_at(first), weights, lanes_at(first), 1,
              by_query + first * scratch_.width, scratch_.width, result, scratch_.width,
              first > 0});
  }

  /// Turns a vector's queries' scores into weights, and saves the logs of their denominators.
  void softmax(float* scores, int64_t stride, float* saved, int64_t count) const {
    const int64_t end = tokens_ * stride;
    Vector<> largest = load(scores);
    for (int64_t at = 0; at < end; at += stride)
      largest = load(scores + at) > largest ? load(scores + at) : largest;
    Vector<> sum{};
    for (int64_t at = 0; at < end; at += stride) {
      const Vector<> weight = exponential(load(scores + at) - largest);
      store(scores + at, weight);
      sum += weight;
    }
    const Vector<> share = 1.0F / sum;
    for (int64_t at = 0; at < end; at += stride) store(scores + at, load(scores + at) * share);
    for (int i = 0; i < kLanes && i < count; ++i) saved[i] = largest[i] + std::log(sum[i]);
  }

  /// Turns scores into weights, and the weights' gradients into the scores'.
  void softmax_gradient(float* scores, float* gradients, int64_t stride, Vector<> log_sum) const {
    const int64_t end = tokens_ * stride;
    Vector<> expected{};
    for (int64_t at = 0; at < end; at += stride) {
      const Vector<> weight = exponential(load(scores + at) - log_sum);
      store(scores + at, weight);
      expected = fused(weight, load(gradients + at), expected);
    }
    for (int64_t at = 0; at < end; at += stride)
      store(gradients + at, load(scores + at) * (load(gradients + at) - expected));
  }

  static constexpr int64_t kTokensAhead = 8;

  int64_t tokens_, head_width_, channels_;
  HeadScratch scratch_;
  float scale_;
  Workspace workspace_;
};

inline void attention(const Attention& op, const Call& call) {
  if (op.pass == Attention::Pass::Forward) {
    Heads(op, call, call.tiles.inputs[0]).forward(call);
  } else {
    Heads(op, call, call.tiles.inputs[1]).gradient(call);
  }
}

}  // namespace isotrain::cpu::ISOTRAIN_VECTORS
