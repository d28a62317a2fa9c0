#define HWY_TARGET_INCLUDE "backend/cpu/attention.cpp"
#include "ir/scratch/attention.h"

#include <hwy/foreach_target.h>

#include "backend/common/dropout_mask.h"
#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/softmax-inl.h"
#include "backend/cpu/vectors/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

/// Attention for one head of one sequence at a time, on padded copies that stay in cache. A matrix
/// of scores has a row for each key and a lane for each query of a block, so that a softmax runs
/// down the rows.
class Heads {
 public:
  Heads(const Attention& op, const Call& call)
      : op_(op),
        call_(call),
        qkv_(op.qkv(call.tiles)),
        tokens_(qkv_.w),
        head_width_(op.head_width),
        channels_(qkv_.c / 3),
        heads_(channels_ / head_width_),
        scratch_(tokens_, head_width_),
        scale_(1 / std::sqrt(static_cast<float>(head_width_))),
        workspace_(op, call),
        queries_(take_rows()),
        keys_(take_rows()),
        values_(take_rows()),
        transposed_(workspace_.take<float>(scratch_.width * scratch_.stride)),
        weights_(take_scores()),
        turned_(workspace_.take<float>(op.extras.any() ? kStrip * (scratch_.tokens + 16) : 0)) {}

  void forward() {
    float* y = take_rows();
    for (auto [head, end] = call_.at.part.of(qkv_.n * heads_); head < end; ++head) {
      gather_qkv(call_.in(0), head);
      for (int64_t first = 0; first < tokens_; first += strip_at(first).count) {
        const Strip strip = strip_at(first);
        score(head, strip, 0);
        for (int64_t i = 0; i < strip.count; i += kLanes) {
          Vector<> largest;
          Vector<> sum;
          softmax_at(strip, i).normalize(largest, sum);
          std::array<float, kLanes> logs;
          store(logs.data(), sum);
          for (float& each : logs) each = logarithm(each);
          store(call_.out(1) + head * tokens_ + first + i, largest + load(logs.data()),
                strip.count - i);
        }
        if (op_.extras.dropout > 0) {
          draw(head, strip);
          drop(strip, weights_);
        }
        mix_keys(strip, weights_, values_, y);
      }
      scatter(y, 1, call_.out(0) + start(head, 1), channels_);
    }
  }

  void gradient() {
    float* dy = take_rows();
    float* dqueries = take_rows();
    float* dkeys = take_rows();
    float* dvalues = take_rows();
    float* dscores = take_scores();
    for (auto [head, end] = call_.at.part.of(qkv_.n * heads_); head < end; ++head) {
      gather_qkv(call_.in(1), head);
      gather(call_.in(0) + start(head, 1), channels_, dy);
      for (int64_t first = 0; first < tokens_; first += strip_at(first).count) {
        const Strip strip = strip_at(first);
        const int64_t column = first % scratch_.queries;
        score(head, strip, column);
        multiply_rows(strip, values_, dy, dscores + column);
        score_gradients(head, strip, dscores + column);
        mix_keys(strip, dscores + column, keys_, dqueries);
        if (first + strip.count < tokens_ && column + strip.count < scratch_.queries) continue;
        mix_queries(first - column, weights_, dy, dvalues);
        mix_queries(first - column, dscores, queries_, dkeys);
      }
      float* dqkv = call_.out(0) + start(head, 3);
      scatter(dqueries, scale_, dqkv, 3 * channels_);
      scatter(dkeys, scale_, dqkv + channels_, 3 * channels_);
      scatter(dvalues, 1, dqkv + 2 * channels_, 3 * channels_);
    }
  }

 private:
  static constexpr int64_t kStrip = HeadScratch::kStrip;
  static constexpr int64_t kTokensAhead = 16;

  /// Some queries of one block, and the keys that any of them sees.
  struct Strip {
    int64_t first, count, keys;

    int64_t lanes() const { return round_up(count, kLanes); }
  };

  Strip strip_at(int64_t first) const {
    const int64_t of_block = std::min(round_up(first + 1, scratch_.queries), tokens_);
    const int64_t end = of_block - first <= kStrip ? of_block : first + HeadScratch::kUsualStrip;
    return {first, end - first, op_.extras.is_causal ? end : tokens_};
  }

  float* take_rows() { return workspace_.take<float>(scratch_.tokens * scratch_.width); }
  float* take_scores() { return workspace_.take<float>(tokens_ * scratch_.stride); }

  /// Where a head begins in a tile whose tokens have `parts` runs of all heads.
  int64_t start(int64_t head, int64_t parts) const {
    return head / heads_ * tokens_ * parts * channels_ + head % heads_ * head_width_;
  }

  void gather(const float* from, int64_t stride, float* rows) const {
    for (int64_t token = 0; token < tokens_; ++token, from += stride, rows += scratch_.width) {
      for (int64_t i = 0; i < scratch_.width; i += kLanes) {
        prefetch(from + i + kTokensAhead * stride);
        store(rows + i, i < head_width_ ? load(from + i, head_width_ - i) : zeros());
      }
    }
  }

  void gather_qkv(const float* qkv, int64_t head) const {
    gather(qkv + start(head, 3), 3 * channels_, queries_);
    gather(qkv + start(head, 3) + channels_, 3 * channels_, keys_);
    gather(qkv + start(head, 3) + 2 * channels_, 3 * channels_, values_);
  }

  void scatter(const float* rows, float factor, float* to, int64_t stride) const {
    for (int64_t token = 0; token < tokens_; ++token, to += stride, rows += scratch_.width) {
      for (int64_t i = 0; i < head_width_; i += kLanes) {
        prefetch(to + i + kTokensAhead * stride);
        store(to + i, load(rows + i) * factor, head_width_ - i);
      }
    }
  }

  /// The products of the rows `by_key` with a strip's rows `by_query`.
  void multiply_rows(const Strip& strip, const float* by_key, const float* by_query,
                     float* products) const {
    transpose([&](int64_t i) { return by_query + (strip.first + i) * scratch_.width; }, strip.count,
              scratch_.width, transposed_, strip.lanes());
    multiply({strip.keys, strip.lanes(), head_width_, by_key, scratch_.width, 1, transposed_,
              strip.lanes(), products, scratch_.stride});
  }

  /// Into the weights from a column on. They are scaled here only if they have a bias.
  void score(int64_t head, const Strip& strip, int64_t column) {
    scores_ = weights_ + column;
    multiply_rows(strip, keys_, queries_, scores_);
    if (op_.extras.has_bias) {
      const auto [of_sequence, of_head] = op_.bias_strides(call_.tiles);
      const float* bias = call_.in(op_.bias_input()) + head / heads_ * of_sequence +
                          head % heads_ * of_head + strip.first * tokens_;
      transpose([&](int64_t i) { return bias + i * tokens_; }, strip.count, strip.keys, turned_,
                kStrip);
      combine(strip, scores_,
              [scale = scale_](Vector<> own, Vector<> added) { return own * scale + added; });
    }
    for (int64_t key = strip.first + 1; op_.extras.is_causal && key < strip.keys; ++key)
      std::fill_n(scores_ + key * scratch_.stride, key - strip.first,
                  -std::numeric_limits<float>::infinity());
  }

  KeySoftmax softmax_at(const Strip& strip, int64_t query) const {
    return {scores_ + query, strip.keys, scratch_.stride, op_.extras.has_bias ? 1 : scale_};
  }

  /// Each element of a strip becomes `formula(itself, its counterpart in turned_)`.
  template <class Formula>
  HWY_FLATTEN void combine(const Strip strip, float* matrix, Formula formula) const {
    const float* other = turned_;
    for (int64_t key = 0, stride = scratch_.stride; key < strip.keys;
         ++key, matrix += stride, other += kStrip) {
      for (int64_t i = 0; i < strip.count; i += kLanes)
        store(matrix + i, formula(load(matrix + i), load(other + i)));
    }
  }

  /// Dropout's factors, into `turned_`.
  HWY_FLATTEN void draw(int64_t head, const Strip strip) const {
    const DropoutMask mask(op_.dropout());
    const int input = op_.positions_input();
    const int64_t windows = qkv_.n / call_.tiles.inputs[input].n;
    const int position = call_.in<int32_t>(input)[head / heads_ / windows];
    const StepControl control = *call_.in<StepControl>(input + 1);
    const float kept = mask.kept(control, position);
    const int64_t first =
        first_dropout_group(static_cast<int64_t>(call_.in(input + 2)[head % heads_]),
                            head / heads_ % windows, windows, strip.first, tokens_);
    const int64_t step = first_dropout_group(0, 0, 1, 1, tokens_);
    for (int64_t key = 0; key < strip.keys; key += DropoutMask::kGroup) {
      float* factors = turned_ + key * kStrip;
      for (int64_t i = 0; i < strip.lanes(); ++i) {
        const auto drawn =
            mask.of_elements(control, position, first + i * step + key / DropoutMask::kGroup, kept);
        for (int j = 0; j < DropoutMask::kGroup; ++j) factors[j * kStrip + i] = drawn[j];
      }
    }
  }

  void drop(const Strip& strip, float* matrix) const {
    combine(strip, matrix, [](Vector<> own, Vector<> factor) { return own * factor; });
  }

  /// Turns scores into weights, and the weights' gradients into the scores'. A bias may be so large
  /// that the saved log has lost the denominator, and so that is computed again.
  void score_gradients(int64_t head, const Strip& strip, float* gradients) const {
    if (op_.extras.dropout > 0) {
      draw(head, strip);
      drop(strip, gradients);
    }
    for (int64_t i = 0; i < strip.count; i += kLanes) {
      const KeySoftmax softmax = softmax_at(strip, i);
      Vector<> expected;
      if (op_.extras.has_bias) {
        Vector<> unused[2];
        softmax.normalize(unused[0], unused[1]);
        softmax.mean_of(gradients + i, expected);
      } else {
        softmax.restore(load(call_.in(3) + head * tokens_ + strip.first + i, strip.count - i),
                        gradients + i, expected);
      }
      softmax.for_each_key([expected, weights = scores_ + i, own = gradients + i](int64_t at) {
        store(own + at, softmax_gradient(load(weights + at), load(own + at), expected));
      });
    }
    if (op_.extras.dropout > 0) drop(strip, scores_);
    if (!op_.gives_score_gradients(call_.tiles)) return;
    transpose([&](int64_t key) { return gradients + key * scratch_.stride; }, strip.keys,
              strip.count, turned_, scratch_.tokens);
    for (int64_t i = 0; i < strip.count; ++i) {
      float* row = call_.out(1) + (head * tokens_ + strip.first + i) * tokens_;
      const int64_t keys = op_.extras.is_causal ? strip.first + i + 1 : tokens_;
      std::fill(std::copy_n(turned_ + i * scratch_.tokens, keys, row), row + tokens_, 0.0F);
    }
  }

  /// For each query of a strip, the weighted sum of the rows `by_key`.
  void mix_keys(const Strip& strip, const float* weights, const float* by_key,
                float* result) const {
    multiply({strip.count, scratch_.width, strip.keys, weights, 1, scratch_.stride, by_key,
              scratch_.width, result + strip.first * scratch_.width, scratch_.width});
  }

  /// For each key, the weighted sum of the rows `by_query`, over the block from `first` on and
  /// those before it.
  void mix_queries(int64_t first, const float* weights, const float* by_query,
                   float* result) const {
    const int64_t end = std::min(first + scratch_.queries, tokens_);
    const auto mix = [&](int64_t key, int64_t keys, int64_t query, bool adds) {
      multiply({keys, scratch_.width, end - query,
                weights + key * scratch_.stride + (query - first), scratch_.stride, 1,
                by_query + query * scratch_.width, scratch_.width, result + key * scratch_.width,
                scratch_.width, adds});
    };
    if (!op_.extras.is_causal) return mix(0, tokens_, first, first > 0);
    if (first > 0) mix(0, first, first, true);
    for (int64_t key = first; key < end; key += strip_at(key).count)
      mix(key, strip_at(key).count, key, false);
  }

  const Attention& op_;
  const Call& call_;
  Shape qkv_;
  int64_t tokens_, head_width_, channels_, heads_;
  HeadScratch scratch_;
  float scale_;
  Workspace workspace_;
  float *queries_, *keys_, *values_, *transposed_, *weights_;
  float* turned_;            ///< a strip's bias or dropout's factors, with a row for each key
  float* scores_ = nullptr;  ///< of the current strip, among the weights
};

void attention(const Attention& op, const Call& call) {
  Heads heads(op, call);
  op.pass == Attention::Pass::Forward ? heads.forward() : heads.gradient();
}

}  // namespace

void add_attention(KernelTable& table) { table.add(attention); }

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
