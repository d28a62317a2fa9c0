#include <numeric>

#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"

namespace isotrain::cuda {

namespace {

/// One head of all samples. Each of its matrices has a row for each sample and token.
struct Head {
  int64_t samples, tokens, padded_tokens;
  int64_t index, count;

  constexpr int64_t matrix_elements() const { return samples * tokens * padded_tokens; }
  constexpr int64_t in_saved(int64_t row) const {
    return (row / tokens * count + index) * tokens + row % tokens;
  }
};

template <class T>
struct Softmax {
  static void run(void* stream, const Head& given, const float* scores, std::byte* result,
                  float* saved) {
    const Head head = given;
    T* weights = reinterpret_cast<T*>(result);
    for_each_row(stream, head.samples * head.tokens, [=] __device__(int64_t row, Warp warp) {
      const int64_t first = row * head.padded_tokens;
      const float largest = warp.largest(head.tokens, [&](int64_t i) { return scores[first + i]; });
      const auto weight = [&](int64_t i) { return exponential(scores[first + i] - largest); };
      const float sum = warp.total(head.tokens, weight);
      const float share = 1 / sum;
      warp.for_each(head.tokens, [&](int64_t i) { weights[first + i] = T(weight(i) * share); });
      if (warp.leads()) saved[head.in_saved(row)] = largest + logarithm(sum);
    });
  }
};

/// The matrices of a head's gradient: two that products wrote in fp32, and two that products read.
struct GradientMatrices {
  float* scores;
  float* dweights;
  std::byte* weights;
  std::byte* dscores;
};

template <class T>
struct SoftmaxGradient {
  static void run(const Call& call, const Head& given, const GradientMatrices& matrices) {
    const Head head = given;
    const float* saved = call.in(3);
    const float* scores = matrices.scores;
    const float* dweights = matrices.dweights;
    T* weights = reinterpret_cast<T*>(matrices.weights);
    T* dscores = reinterpret_cast<T*>(matrices.dscores);
    for_each_row(
        call.at.stream, head.samples * head.tokens, [=] __device__(int64_t row, Warp warp) {
          const int64_t first = row * head.padded_tokens;
          const float log_sum = saved[head.in_saved(row)];
          const auto weight = [&](int64_t i) { return exponential(scores[first + i] - log_sum); };
          const float expected =
              warp.total(head.tokens, [&](int64_t i) { return weight(i) * dweights[first + i]; });
          warp.for_each(head.tokens, [&](int64_t i) {
            weights[first + i] = T(weight(i));
            dscores[first + i] = T(softmax_gradient(weight(i), dweights[first + i], expected));
          });
        });
  }
};

/// Attention as batched matrix products, a head at a time.
class UnfusedAttention {
 public:
  UnfusedAttention(const Attention& op, const Signature& tiles, Libraries& libraries)
      : op_(op),
        tiles_(tiles),
        qkv_(op.qkv(tiles)),
        first_head_{qkv_.n, qkv_.w, round_up(qkv_.w, 8), 0, qkv_.c / 3 / op.head_width},
        head_bytes_(op.head_width * bytes_of(qkv_.type)),
        part_bytes_(first_head_.count * head_bytes_) {
    const int64_t tokens = qkv_.w;
    const float scale = 1 / std::sqrt(static_cast<float>(op.head_width));
    const Matrix packed{qkv_.type, qkv_.c, tokens * qkv_.c};
    const Matrix y{qkv_.type, qkv_.c / 3, tokens * qkv_.c / 3};
    const Matrix square{qkv_.type, first_head_.padded_tokens, tokens * first_head_.padded_tokens};
    const Matrix fp32_square{DType::F32, square.stride, square.batch_stride};
    const auto product = [&](int64_t columns, int64_t depth, const Matrix& a, const Matrix& b,
                             const Matrix& c, float factor) {
      return libraries.product({tokens, columns, depth, a, b, c, qkv_.n, factor, false, op.tf32,
                                std::gcd(head_bytes_, 256), library_workspace(tiles.bytes())});
    };
    score_ = product(tokens, op.head_width, packed, packed.transpose(), fp32_square, scale);
    if (op.pass == Attention::Pass::Forward) {
      mix_ = product(op.head_width, tokens, square, packed, y, 1);
      return;
    }
    dweights_ = product(tokens, op.head_width, y, packed.transpose(), fp32_square, 1);
    dvalues_ = product(op.head_width, tokens, square.transpose(), y, packed, 1);
    dqueries_ = product(op.head_width, tokens, square, packed, packed, scale);
    dkeys_ = product(op.head_width, tokens, square.transpose(), packed, packed, scale);
  }

  void operator()(const Addresses& at) const {
    const Call call{tiles_, at};
    Workspace workspace(op_, call, DeviceKind::Cuda);
    workspace.take_bytes(library_workspace(tiles_.bytes()));
    op_.pass == Attention::Pass::Forward ? forward(call, workspace) : gradient(call, workspace);
  }

 private:
  std::byte* take_matrix(Workspace& workspace) const {
    return workspace.take_bytes(first_head_.matrix_elements() * bytes_of(qkv_.type));
  }

  void forward(const Call& call, Workspace& workspace) const {
    const Addresses& at = call.at;
    auto* scores = workspace.take<float>(first_head_.matrix_elements());
    std::byte* weights = take_matrix(workspace);
    for (Head head = first_head_; head.index != head.count; ++head.index) {
      const std::byte* queries = at.inputs[0] + head.index * head_bytes_;
      score_(queries, queries + part_bytes_, scores, at.workspace, at.stream);
      dispatch_type<Softmax>(qkv_.type, at.stream, head, scores, weights, call.out(1));
      mix_(weights, queries + 2 * part_bytes_, at.outputs[0] + head.index * head_bytes_,
           at.workspace, at.stream);
    }
  }

  void gradient(const Call& call, Workspace& workspace) const {
    const Addresses& at = call.at;
    const int64_t elements = first_head_.matrix_elements();
    const GradientMatrices matrices{workspace.take<float>(elements),
                                    workspace.take<float>(elements), take_matrix(workspace),
                                    take_matrix(workspace)};
    for (Head head = first_head_; head.index != head.count; ++head.index) {
      const std::byte* dy = at.inputs[0] + head.index * head_bytes_;
      const std::byte* queries = at.inputs[1] + head.index * head_bytes_;
      std::byte* dqueries = at.outputs[0] + head.index * head_bytes_;
      score_(queries, queries + part_bytes_, matrices.scores, at.workspace, at.stream);
      dweights_(dy, queries + 2 * part_bytes_, matrices.dweights, at.workspace, at.stream);
      dispatch_type<SoftmaxGradient>(qkv_.type, call, head, matrices);
      dqueries_(matrices.dscores, queries + part_bytes_, dqueries, at.workspace, at.stream);
      dkeys_(matrices.dscores, queries, dqueries + part_bytes_, at.workspace, at.stream);
      dvalues_(matrices.weights, dy, dqueries + 2 * part_bytes_, at.workspace, at.stream);
    }
  }

  Attention op_;
  Signature tiles_;
  Shape qkv_;
  Head first_head_;
  int64_t head_bytes_;
  int64_t part_bytes_;  ///< from a token's queries to its keys, and from those to its values
  Gemm score_, mix_, dweights_, dvalues_, dqueries_, dkeys_;
};

}  // namespace

void add_attention(KernelTable& table, Libraries& libraries) {
  table.add_prepared<Attention>(
      [&libraries](const Attention& op, const Signature& tiles) -> Launch {
        if (Launch fused = libraries.attention(op, tiles)) return fused;
        return UnfusedAttention(op, tiles, libraries);
      });
}

}  // namespace isotrain::cuda
