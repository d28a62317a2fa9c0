#pragma once

#include <map>
#include <tuple>

#include "backend/cuda/libraries.h"

namespace isotrain::cuda {

// An engine that is wrong for a shape is wrong in every layout alike, where no comparison of
// layouts can see it. So it is first run, at that very shape, on small integers whose result the
// host knows. Each of these says whether all of the result was right. They block, and hold the
// operands in memory of their own.

/// As a `Gemm`, with a bias for each row of c or with null.
using BiasedGemm = std::function<void(const void* a, const void* b, const void* bias, void* c,
                                      void* workspace, void* stream)>;

/// As in BLAS, `Matrix::stride` leads from one column to the next. The scale must be 1.
bool try_product(const GemmShape& shape, bool has_bias, const BiasedGemm& product);

bool try_convolution(const Conv& op, const Signature& tiles, int64_t workspace_bytes,
                     const Launch& launch);

/// Tries fused attention on the first `samples`. It needs 16 bits, and heads at least 8 wide.
bool try_attention(const Attention& op, const Signature& tiles, int64_t samples,
                   int64_t workspace_bytes, const Launch& launch);

/// Remembers the verdicts, so that an engine is tried once for a shape.
class Trials {
 public:
  /// Without `run`, every engine passes untried.
  explicit Trials(bool run) : run_(run) {}

  /// An engine that fails is noted in `choice`.
  bool passes(const std::string& shape, const std::string& engine, EngineRequest& choice,
              const std::function<bool()>& trial) {
    if (!run_ || choice.is_merged) return true;
    const std::tuple key{shape, engine, choice.multiprocessors};
    auto verdict = verdicts_.find(key);
    if (verdict == verdicts_.end()) verdict = verdicts_.emplace(key, trial()).first;
    if (!verdict->second && choice.wrong.empty()) choice.wrong = engine;
    return verdict->second;
  }

 private:
  bool run_;
  std::map<std::tuple<std::string, std::string, int>, bool> verdicts_;
};

}  // namespace isotrain::cuda
