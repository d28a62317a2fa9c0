// The trial of fused attention.
//
// The tokens fall into classes of about three. A query scores 0 with the keys of one class, and so
// far below with all others that they get no weight. Its result is then the mean of a few small
// integers, and a key that is left out, or padding that is let in, changes that by a large part. A
// softmax is not exact, so a result may be a few roundings off. A bias hides every fifth key from a
// query, and a mask all of them from one query.

#include <cmath>
#include <random>

#include "backend/cuda/trials/bench.h"
#include "backend/cuda/trials/trials.h"

namespace isotrain::cuda {

namespace {

/// So many channels of a key spell its class, with 1 and -1. The next is 1.
constexpr int kClassBits = 6;
constexpr float kSharpness = 128;
/// Heads, and samples, repeat after so many.
constexpr int kDistinctSamples = 3;
/// Of the largest value of a result. That is 16 roundings in bf16.
constexpr float kTolerance = 0x1p-5;

/// One head's operands and results. Each but the log-sums has `width` values for each token.
struct TrialHead {
  TrialHead(int tokens, int head_width, int variant, const AttentionExtras& extras,
            int bias_variant)
      : width(head_width),
        classes(std::clamp(tokens / 3, 1, 1 << kClassBits)),
        log_sums(tokens),
        bias(extras.has_bias ? tokens * tokens : 0),
        dscores(bias.size()) {
    for (std::vector<float>* each : {&q, &k, &v, &y, &dy, &dq, &dk, &dv})
      each->resize(static_cast<size_t>(tokens) * width);
    std::minstd_rand random(1 + variant);
    for (std::vector<float>* each : {&k, &v, &dy})
      std::ranges::generate(*each, [&] { return static_cast<float>(random() % 3) - 1; });
    for (int i = 0; i < count_of(bias); ++i) {
      const int query = i / tokens;
      const int key = i % tokens;
      if ((query == 1 && extras.may_hide_rows) ||
          (key >= classes && (key + 2 * query + bias_variant) % 5 == 0))
        bias[i] = -std::numeric_limits<float>::infinity();
    }
    const auto sought = [&](int query) {
      return (query + 1 + variant) % (extras.is_causal ? std::min(classes, query + 1) : classes);
    };
    for (int token = 0; token < tokens; ++token) {
      for (int bit = 0; bit < kClassBits; ++bit) {
        row(k, token)[bit] = (token % classes >> bit & 1) != 0 ? 1 : -1;
        row(q, token)[bit] = (sought(token) >> bit & 1) != 0 ? kSharpness : -kSharpness;
      }
      row(k, token)[kClassBits] = 1;
      row(q, token)[kClassBits] = -kClassBits * kSharpness;
    }
    for (int query = 0; query < tokens; ++query) {
      std::vector<int> seen;
      for (int key = sought(query); key < (extras.is_causal ? query + 1 : tokens); key += classes) {
        if (bias.empty() || bias[query * tokens + key] == 0) seen.push_back(key);
      }
      attend(query, seen);
    }
  }

  void attend(int query, const std::vector<int>& seen) {
    const auto keys = static_cast<float>(seen.size());
    const float scale = 1 / std::sqrt(static_cast<float>(width));
    log_sums[query] = std::log(keys);
    for (const int key : seen) add(row(y, query), 1 / keys, row(v, key));
    for (const int key : seen) {
      float dscore = 0;
      for (int i = 0; i < width; ++i)
        dscore += row(dy, query)[i] * (row(v, key)[i] - row(y, query)[i]) * scale / keys;
      if (!dscores.empty()) dscores[query * log_sums.size() + key] = dscore / scale;
      add(row(dq, query), dscore, row(k, key));
      add(row(dk, key), dscore, row(q, query));
      add(row(dv, key), 1 / keys, row(dy, query));
    }
  }

  float* row(std::vector<float>& of, int token) const {
    return of.data() + static_cast<size_t>(token) * width;
  }
  void add(float* sums, float factor, const float* terms) const {
    for (int i = 0; i < width; ++i) sums[i] += factor * terms[i];
  }

  int width, classes;
  std::vector<float> q, k, v, y, dy, dq, dk, dv, log_sums;
  std::vector<float> bias, dscores;  ///< with a row for each query
};

using HeadPart = std::vector<float> TrialHead::*;

/// Lays the heads out as the op's operands, and compares its results with them.
class TrialHeads {
 public:
  /// A bias that heads or samples share is the same in all variants.
  TrialHeads(const Attention& op, const Signature& tiles)
      : heads_(op.qkv(tiles).c / 3 / op.head_width), tokens_(op.qkv(tiles).w) {
    const auto [of_sequence, of_head] =
        op.extras.has_bias ? op.bias_strides(tiles) : std::pair<int64_t, int64_t>();
    for (int variant = 0; variant < kDistinctSamples; ++variant)
      variants_.emplace_back(static_cast<int>(tokens_), static_cast<int>(op.head_width), variant,
                             op.extras, of_sequence > 0 && of_head > 0 ? variant : 0);
  }

  /// The values of the distinct samples, in which a token has each of `parts` for all heads.
  std::vector<float> operand(const std::vector<HeadPart>& parts) const {
    std::vector<float> values;
    for_each_run(kDistinctSamples, parts, [&](std::span<const float> run, size_t /*part*/) {
      values.insert(values.end(), run.begin(), run.end());
    });
    return values;
  }

  bool match(TrialResult result, int64_t samples, const std::vector<HeadPart>& parts) const {
    std::vector<float> bounds;
    for (const HeadPart part : parts) {
      float largest = 1;
      for (const TrialHead& head : variants_) {
        for (const float value : head.*part)
          largest = std::max(largest, std::isinf(value) ? 0 : std::abs(value));
      }
      bounds.push_back(kTolerance * largest);
    }
    bool all_match = true;
    int64_t first = 0;
    for_each_run(samples, parts, [&](std::span<const float> run, size_t part) {
      // Any very low log will do for a query that sees nothing.
      const auto near = [&](float a, float b) {
        return std::isinf(b) ? a < -1e4F : std::abs(a - b) <= bounds[part];
      };
      all_match = all_match && std::ranges::equal(result.read(first, std::ssize(run)), run, near);
      first += std::ssize(run);
    });
    return all_match;
  }

 private:
  /// In the order of memory. The log-sums and the scores lie head by head, and all else token by
  /// token.
  template <class Visit>
  void for_each_run(int64_t samples, const std::vector<HeadPart>& parts, Visit visit) const {
    const bool by_head = parts[0] == &TrialHead::log_sums || parts[0] == &TrialHead::bias ||
                         parts[0] == &TrialHead::dscores;
    const int64_t runs = by_head ? 1 : tokens_;
    for (int64_t row = 0; row < samples * runs; ++row) {
      for (size_t part = 0; part < parts.size(); ++part) {
        for (int64_t head = 0; head < heads_; ++head) {
          const std::span values = variants_[(row / runs + head) % kDistinctSamples].*parts[part];
          const int64_t length = std::ssize(values) / runs;
          visit(values.subspan(row % runs * length, length), part);
        }
      }
    }
  }

  int64_t heads_, tokens_;
  std::vector<TrialHead> variants_;
};

}  // namespace

bool try_attention(const Attention& op, const Signature& tiles, int64_t samples,
                   int64_t workspace_bytes, const Launch& launch) {
  using Operands = std::vector<std::vector<HeadPart>>;
  using H = TrialHead;
  const bool forward = op.pass == Attention::Pass::Forward;
  Operands given = forward ? Operands{{&H::q, &H::k, &H::v}}
                           : Operands{{&H::dy}, {&H::q, &H::k, &H::v}, {&H::y}, {&H::log_sums}};
  Operands results =
      forward ? Operands{{&H::y}, {&H::log_sums}} : Operands{{&H::dq, &H::dk, &H::dv}};
  if (op.extras.has_bias) given.push_back({&H::bias});
  if (op.gives_score_gradients(tiles)) results.push_back({&H::dscores});
  const auto first_samples = [&](const Shape& shape) {
    const bool is_shared =
        op.extras.has_bias && &shape == &tiles.inputs.back() && op.bias_strides(tiles).first == 0;
    return is_shared ? shape : flat(shape.elements() / op.qkv(tiles).n * samples, shape.type);
  };

  const TrialHeads heads(op, tiles);
  TrialBench bench;
  std::vector<std::byte*> inputs(given.size());
  std::vector<std::byte*> outputs(results.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = bench.repeating(first_samples(tiles.inputs[i]), heads.operand(given[i]));
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = bench.unwritten(first_samples(tiles.outputs[i]));
  launch({inputs, outputs, bench.allocate(workspace_bytes), bench.stream()});

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!heads.match(bench.fetch(first_samples(tiles.outputs[i]), outputs[i]), samples, results[i]))
      return false;
  }
  return true;
}

}  // namespace isotrain::cuda
