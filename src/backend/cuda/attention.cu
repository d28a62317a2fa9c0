#include <vector>

#include "backend/common/dropout_mask.h"
#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/scratch/attention.h"

namespace isotrain::cuda {

namespace {

/// All heads of some samples. Each head has a square matrix, and a row of it is padded.
struct Heads {
  int64_t samples, count, tokens, width;

  constexpr int64_t rows() const { return samples * count * tokens; }
  constexpr int64_t stride() const { return round_up(tokens, 8); }
  /// From the queries of all heads to their keys, and so on, where each lies head by head.
  constexpr int64_t part_bytes(DType type) const {
    return round_up(rows() * width * bytes_of(type), 256);
  }
};

/// Copies between the op's order, token by token, and one in which each head lies by itself.
template <class T, int N>
struct Transpose {
  static void run(void* stream, const Heads& heads, int parts, int64_t part_bytes,
                  std::byte* by_token, std::byte* by_head, bool to_heads) {
    const Divisor tokens(heads.tokens);
    const Divisor count(heads.count);
    const Divisor width(heads.width);
    const int channels = parts * count.value() * width.value();
    for_each_pack<N>(
        stream, {.n = heads.samples * heads.tokens, .c = channels},
        [=] __device__(int row, int column) {
          const auto [sample, token] = tokens.divide(row);
          const auto [run, within] = width.divide(column);
          const auto [part, head] = count.divide(run);
          T* packed = reinterpret_cast<T*>(by_token) + (row * channels + column);
          T* apart =
              reinterpret_cast<T*>(by_head + part * part_bytes) +
              (((sample * count.value() + head) * tokens.value() + token) * width.value() + within);
          put_pack(to_heads ? apart : packed, fetch_pack<N>(to_heads ? packed : apart));
        });
  }
};

/// Two that products write in fp32, and two that products read. A forward pass has the first of
/// each.
struct Matrices {
  float* scores;
  std::byte* weights;
  float* dweights = nullptr;
  std::byte* dscores = nullptr;
};

/// What is done to the scores and the weights of some sequences.
struct Extras {
  /// Those of one query.
  struct Row {
    int64_t query, keys;  ///< that it sees
    int64_t bias;         ///< where its row starts
    int position;
    int64_t group;
  };

  __device__ Row row(const Heads& heads, int64_t number) const {
    const int64_t query = number % heads.tokens;
    const int64_t head = number / heads.tokens % heads.count;
    const int64_t sequence = first_sequence + number / heads.tokens / heads.count;
    Row own{query, is_causal ? query + 1 : heads.tokens,
            sequence * of_sequence + head * of_head + query * heads.tokens, 0, 0};
    if (positions == nullptr) return own;
    own.position = positions[sequence / windows];
    // An int cannot overflow the product, whatever a rehearsal finds in memory.
    own.group = first_dropout_group(static_cast<int>(head_numbers[head]), sequence % windows,
                                    windows, query, heads.tokens);
    return own;
  }

  template <class T>
  __device__ float score(const Row& own, const float* products, int64_t key) const {
    if (key >= own.keys) return -std::numeric_limits<float>::infinity();
    const float product = fetch(products + key);
    return bias == nullptr
               ? product
               : product +
                     static_cast<float>(fetch(reinterpret_cast<const T*>(bias) + own.bias + key));
  }

  __device__ float dropped(const Row& own, int64_t key, float value) const {
    if (positions == nullptr) return value;
    const auto factors =
        mask.factors(*control, own.position, own.group + key / DropoutMask::kGroup);
    float factor = 0;
    for (int i = 0; i < DropoutMask::kGroup; ++i)
      factor = key % DropoutMask::kGroup == i ? factors[i] : factor;
    return value * factor;
  }

  bool is_causal;
  DropoutMask mask;
  int64_t first_sequence, windows;
  const std::byte* bias = nullptr;
  int64_t of_sequence = 0, of_head = 0;
  const int32_t* positions = nullptr;
  const StepControl* control = nullptr;
  const float* head_numbers = nullptr;
};

/// A weight is the exponential of its score less `shift`, times `share`.
struct Normalizer {
  template <class Score>
  __device__ Normalizer(Warp warp, int64_t keys, Score score)
      : shift(softmax_shift(warp.largest(keys, score))),
        sum(softmax_denominator(
            warp.total(keys, [&](int64_t i) { return exponential(score(i) - shift); }))) {}
  __device__ explicit Normalizer(float log_sum) : shift(log_sum), sum(1) {}

  __device__ float weight(float score) const { return exponential(score - shift) * share; }

  float shift, sum;
  float share = 1 / sum;
};

template <class T>
struct Softmax {
  static void run(void* stream, const Heads& given, const Extras& with, const Matrices& matrices,
                  float* saved) {
    const Heads heads = given;
    const Extras extras = with;
    const float* scores = matrices.scores;
    T* weights = reinterpret_cast<T*>(matrices.weights);
    for_each_row(stream, heads.rows(), [=] __device__(int64_t row, Warp warp) {
      const int64_t first = row * heads.stride();
      const Extras::Row own = extras.row(heads, row);
      const auto score = [&](int64_t i) { return extras.score<T>(own, scores + first, i); };
      const Normalizer normalizer(warp, own.keys, score);
      warp.for_each(heads.tokens, [&](int64_t i) {
        put(weights + first + i, T(extras.dropped(own, i, normalizer.weight(score(i)))));
      });
      if (warp.leads()) saved[row] = normalizer.shift + logarithm(normalizer.sum);
    });
  }
};

template <class T>
struct SoftmaxGradient {
  /// It also writes the scores' gradients to `result`, unless that is null.
  static void run(void* stream, const Heads& given, const Extras& with, const Matrices& matrices,
                  const float* saved, std::byte* result) {
    const Heads heads = given;
    const Extras extras = with;
    const float* scores = matrices.scores;
    const float* dweights = matrices.dweights;
    T* weights = reinterpret_cast<T*>(matrices.weights);
    T* dscores = reinterpret_cast<T*>(matrices.dscores);
    for_each_row(stream, heads.rows(), [=] __device__(int64_t row, Warp warp) {
      const int64_t first = row * heads.stride();
      const Extras::Row own = extras.row(heads, row);
      const auto score = [&](int64_t i) { return extras.score<T>(own, scores + first, i); };
      const Normalizer normalizer =
          extras.bias != nullptr ? Normalizer(warp, own.keys, score) : Normalizer(saved[row]);
      const auto weight = [&](int64_t i) { return normalizer.weight(score(i)); };
      const auto dweight = [&](int64_t i) {
        return extras.dropped(own, i, fetch(dweights + first + i));
      };
      const float expected =
          warp.total(own.keys, [&](int64_t i) { return weight(i) * dweight(i); });
      warp.for_each(heads.tokens, [&](int64_t i) {
        const T dscore = T(i < own.keys ? softmax_gradient(weight(i), dweight(i), expected) : 0);
        put(weights + first + i, T(extras.dropped(own, i, weight(i))));
        put(dscores + first + i, dscore);
        if (result != nullptr) put(reinterpret_cast<T*>(result) + row * heads.tokens + i, dscore);
      });
    });
  }
};

/// Attention over some samples, as products that each take all of their heads.
class UnfusedAttention {
 public:
  UnfusedAttention(const Attention& op, const Signature& tiles, int64_t samples,
                   Libraries& libraries)
      : op_(op),
        tiles_(tiles),
        qkv_(op.qkv(tiles)),
        heads_{samples, qkv_.c / 3 / op.head_width, qkv_.w, op.head_width},
        part_bytes_(heads_.part_bytes(qkv_.type)) {
    const int64_t tokens = heads_.tokens;
    const float scale = 1 / std::sqrt(static_cast<float>(heads_.width));
    const Matrix tall{qkv_.type, heads_.width, tokens * heads_.width};
    const Matrix square{qkv_.type, heads_.stride(), tokens * heads_.stride()};
    const auto product = [&](int64_t columns, int64_t depth, const Matrix& a, const Matrix& b,
                             const Matrix& c, float factor) {
      return libraries.product({tokens, columns, depth, a, b, c, samples * heads_.count, factor,
                                false, op.tf32, 256, library_workspace(tiles.bytes())});
    };
    const auto to_square = [&](float factor) {
      return product(tokens, heads_.width, tall, tall.transpose(),
                     {DType::F32, square.stride, square.batch_stride}, factor);
    };
    const auto to_tall = [&](const Matrix& a, float factor) {
      return product(heads_.width, tokens, a, tall, tall, factor);
    };
    score_ = to_square(scale);
    if (op.pass == Attention::Pass::Forward) {
      mix_ = to_tall(square, 1);
      return;
    }
    dweights_ = to_square(1);
    dvalues_ = to_tall(square.transpose(), 1);
    dqueries_ = to_tall(square, scale);
    dkeys_ = to_tall(square.transpose(), scale);
  }

  void operator()(const Addresses& at, int64_t first_sample) const {
    const auto operand = [&](bool is_output, int index) {
      const Shape& shape = (is_output ? tiles_.outputs : tiles_.inputs)[index];
      return (is_output ? at.outputs : at.inputs)[index] + first_sample * (shape.bytes() / qkv_.n);
    };
    const auto transpose = [&](int parts, std::byte* by_token, std::byte* by_head, bool to_heads) {
      dispatch<Transpose>(flat(heads_.width, qkv_.type), at.stream, heads_, parts, part_bytes_,
                          by_token, by_head, to_heads);
    };
    const auto multiply = [&](const Gemm& product, const void* a, const void* b, void* c) {
      product(a, b, c, at.workspace, at.stream);
    };

    Workspace workspace(op_, {tiles_, at}, DeviceKind::Cuda);
    workspace.take_bytes(library_workspace(tiles_.bytes()));
    const int64_t elements = heads_.rows() * heads_.stride();
    const auto take_matrix = [&] { return workspace.take_bytes(elements * bytes_of(qkv_.type)); };
    const bool forward = op_.pass == Attention::Pass::Forward;
    std::byte* queries = workspace.take_bytes(3 * part_bytes_);
    std::byte* keys = queries + part_bytes_;
    std::byte* values = keys + part_bytes_;
    std::byte* y = workspace.take_bytes(part_bytes_);  // or its gradient
    Matrices matrices{workspace.take<float>(elements), take_matrix()};

    transpose(3, operand(false, forward ? 0 : 1), queries, true);
    multiply(score_, queries, keys, matrices.scores);
    if (forward) {
      dispatch_type<Softmax>(qkv_.type, at.stream, heads_, extras(at, first_sample), matrices,
                             reinterpret_cast<float*>(operand(true, 1)));
      multiply(mix_, matrices.weights, values, y);
      return transpose(1, operand(true, 0), y, false);
    }
    matrices.dweights = workspace.take<float>(elements);
    matrices.dscores = take_matrix();
    std::byte* dqueries = workspace.take_bytes(3 * part_bytes_);
    transpose(1, operand(false, 0), y, true);
    multiply(dweights_, y, values, matrices.dweights);
    dispatch_type<SoftmaxGradient>(qkv_.type, at.stream, heads_, extras(at, first_sample), matrices,
                                   reinterpret_cast<const float*>(operand(false, 3)),
                                   op_.gives_score_gradients(tiles_) ? operand(true, 1) : nullptr);
    multiply(dqueries_, matrices.dscores, keys, dqueries);
    multiply(dkeys_, matrices.dscores, queries, dqueries + part_bytes_);
    multiply(dvalues_, matrices.weights, y, dqueries + 2 * part_bytes_);
    transpose(3, operand(true, 0), dqueries, false);
  }

 private:
  Extras extras(const Addresses& at, int64_t first_sample) const {
    const Call call{tiles_, at};
    Extras all{op_.extras.is_causal, DropoutMask(op_.dropout()), first_sample, tiles_.inputs[0].h};
    if (op_.extras.has_bias) {
      all.bias = at.inputs[op_.bias_input()];
      std::tie(all.of_sequence, all.of_head) = op_.bias_strides(tiles_);
    }
    if (op_.extras.dropout > 0) {
      all.positions = call.in<int32_t>(op_.positions_input());
      all.control = call.in<StepControl>(op_.positions_input() + 1);
      all.head_numbers = call.in(op_.positions_input() + 2);
    }
    return all;
  }

  Attention op_;
  Signature tiles_;
  Shape qkv_;
  Heads heads_;
  int64_t part_bytes_;
  Gemm score_, mix_, dweights_, dvalues_, dqueries_, dkeys_;
};

Launch in_rounds(const Attention& op, const Signature& tiles, Libraries& libraries) {
  const int64_t samples = op.qkv(tiles).n;
  const int64_t at_once = unfused_samples(op, tiles);
  std::vector<UnfusedAttention> rounds{{op, tiles, at_once, libraries}};
  if (samples % at_once != 0) rounds.emplace_back(op, tiles, samples % at_once, libraries);
  return [=](const Addresses& at) {
    for (int64_t first = 0; first < samples; first += at_once)
      (first + at_once <= samples ? rounds.front() : rounds.back())(at, first);
  };
}

}  // namespace

void add_attention(KernelTable& table, Libraries& libraries) {
  table.add_prepared<Attention>(
      [&libraries](const Attention& op, const Signature& tiles) -> Launch {
        if (Launch fused = libraries.attention(op, tiles)) return fused;
        return in_rounds(op, tiles, libraries);
      });
}

}  // namespace isotrain::cuda
