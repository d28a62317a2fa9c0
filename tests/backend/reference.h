#pragma once

#include <functional>
#include <vector>

#include "ir/ops/conv.h"
#include "ir/primitives/unary.h"

namespace isotrain {

/// The ops as their definitions give them, naively and in double precision.
namespace reference {

struct Tensor {
  explicit Tensor(const Shape& of) : shape(of), values(of.elements()) {}

  double& at(int64_t n, int64_t h, int64_t w, int64_t c) { return values[index(n, h, w, c)]; }
  double at(int64_t n, int64_t h, int64_t w, int64_t c) const { return values[index(n, h, w, c)]; }
  bool has(int64_t h, int64_t w) const { return h >= 0 && h < shape.h && w >= 0 && w < shape.w; }
  int64_t index(int64_t n, int64_t h, int64_t w, int64_t c) const {
    return ((n * shape.h + h) * shape.w + w) * shape.c + c;
  }

  Shape shape;
  std::vector<double> values;
};

struct Strided {
  const float* first;
  int64_t stride;
};

/// Adds the runs of a dot product to `total`, in fp32 and in the order that the kernels keep.
float add_runs(float total, int64_t terms, Strided a, Strided b);

/// Grouped, if the weight has fewer inputs than `x` has channels.
Tensor conv(const Tensor& x, const Tensor& weight, const ConvParams& window);
Tensor add(const Tensor& x, const Tensor& repeated);
Tensor multiply(const Tensor& x, const Tensor& repeated);
Tensor concatenate(const Tensor& left, const Tensor& right);
Tensor relu(Tensor x);
Tensor gelu(Tensor x);
Tensor unary(Tensor x, const Unary& function);
Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double epsilon = 1e-5);
Tensor frozen_batch_norm(Tensor x, const Tensor& scale, const Tensor& shift, const Tensor& mean,
                         const Tensor& variance);
Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double epsilon);
Tensor attention(const Tensor& qkv, int64_t head_width);
Tensor max_pool(const Tensor& x, const ConvParams& window);
Tensor average_pool(const Tensor& x, const ConvParams& window, bool counts_padding);
Tensor adaptive_pool(const Tensor& x, int64_t height, int64_t width);
Tensor mean_pool(const Tensor& x);
Tensor embed(const Tensor& patches, const Tensor& first, const Tensor& positions);
Tensor embed_with_registers(const Tensor& patches, const Tensor& first, const Tensor& positions,
                            const Tensor& registers);
Tensor halving_pool(const Tensor& x);
Tensor mean_of_tokens(const Tensor& x, int64_t first);
Tensor first_token(const Tensor& x);

/// Calls `element(n, h, w, c)` for each.
Tensor generate(const Shape& shape,
                const std::function<double(int64_t, int64_t, int64_t, int64_t)>& element);
/// An axis of length 1 is broadcast.
double broadcast(const Tensor& x, int64_t n, int64_t h, int64_t w, int64_t c);
/// Of queries, keys and values that are apart. `added(head, query, key)` goes onto each score.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, int64_t head_width,
                 const std::function<double(int64_t, int64_t, int64_t)>& added);

}  // namespace reference

}  // namespace isotrain
