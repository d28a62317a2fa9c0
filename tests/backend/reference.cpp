#include "tests/backend/reference.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <span>

namespace isotrain::reference {
namespace {

/// Normalizes each group of elements; `group_of` maps an element to its group.
template <class GroupOf>
Tensor normalize(Tensor x, int64_t groups, GroupOf group_of, const Tensor& scale,
                 const Tensor& shift, double epsilon) {
  const int64_t elements = x.shape.elements();
  const double count = static_cast<double>(elements) / static_cast<double>(groups);
  std::vector<double> mean(groups);
  std::vector<double> variance(groups);
  for (int64_t i = 0; i < elements; ++i) mean[group_of(i)] += x.values[i] / count;
  for (int64_t i = 0; i < elements; ++i) {
    x.values[i] -= mean[group_of(i)];
    variance[group_of(i)] += x.values[i] * x.values[i] / count;
  }
  for (int64_t i = 0; i < elements; ++i) {
    x.values[i] =
        x.values[i] / std::sqrt(variance[group_of(i)] + epsilon) * scale.values[i % x.shape.c] +
        shift.values[i % x.shape.c];
  }
  return x;
}

double value_of(const Unary& function, double x) {
  const double hard_sigmoid = std::clamp(x / 6 + 0.5, 0.0, 1.0);
  switch (function.op) {
    case UnaryOp::Affine:
      return function.a * x + function.b;
    case UnaryOp::Clamp:
      return std::clamp<double>(x, function.a, function.b);
    case UnaryOp::Elu:
      return x > 0 ? x : function.a * std::expm1(x);
    case UnaryOp::GeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case UnaryOp::HardSigmoid:
      return hard_sigmoid;
    case UnaryOp::HardSwish:
      return x * hard_sigmoid;
    case UnaryOp::LeakyRelu:
      return x > 0 ? x : function.a * x;
    case UnaryOp::Sigmoid:
      return 1 / (1 + std::exp(-x));
    case UnaryOp::Silu:
      return x / (1 + std::exp(-x));
    case UnaryOp::Tanh:
      return std::tanh(x);
    case UnaryOp::Abs:
      return std::abs(x);
    case UnaryOp::Cos:
      return std::cos(x);
    case UnaryOp::Detach:
      return x;
    case UnaryOp::Exp:
      return std::exp(x);
    case UnaryOp::Floor:
      return std::floor(x);
    case UnaryOp::Gelu:
      return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case UnaryOp::Log:
      return std::log(x);
    case UnaryOp::Power:
      return std::pow(x, function.a);
    case UnaryOp::Relu:
      return std::max(x, 0.0);
    case UnaryOp::Rsqrt:
      return 1 / std::sqrt(x);
    case UnaryOp::Sin:
      return std::sin(x);
    case UnaryOp::Softplus:
      return std::log1p(std::exp(x));
    case UnaryOp::Sqrt:
      return std::sqrt(x);
  }
  return std::numeric_limits<double>::quiet_NaN();
}

/// The sum of one channel over the part of a rectangle that lies in the image, and its pixels.
std::pair<double, double> sum_over(const Tensor& x, int64_t n, int64_t c, int64_t top,
                                   int64_t bottom, int64_t left, int64_t right) {
  std::pair<double, double> total;
  for (int64_t h = top; h < bottom; ++h) {
    for (int64_t w = left; w < right; ++w) {
      if (x.has(h, w)) total = {total.first + x.at(n, h, w, c), total.second + 1};
    }
  }
  return total;
}

}  // namespace

float add_runs(float total, int64_t terms, Strided a, Strided b) {
  for (int64_t first = 0; first < terms; first += 256) {
    float chain = 0;
    for (int64_t i = first; i < std::min<int64_t>(first + 256, terms); ++i)
      chain = std::fma(a.first[i * a.stride], b.first[i * b.stride], chain);
    total += chain;
  }
  return total;
}

Tensor conv(const Tensor& x, const Tensor& weight, const ConvParams& window) {
  const Shape shape{x.shape.n, window.positions(x.shape.h), window.positions(x.shape.w),
                    weight.shape.n};
  const int64_t group = weight.shape.c;
  Tensor y(shape);
  for (int64_t pixel = 0; pixel < shape.rows(); ++pixel) {
    const int64_t n = pixel / shape.w / shape.h;
    const int64_t top = pixel / shape.w % shape.h * window.stride - window.padding;
    const int64_t left = pixel % shape.w * window.stride - window.padding;
    for (int64_t i = 0; i < window.size; ++i) {
      for (int64_t j = 0; j < window.size; ++j) {
        if (!x.has(top + i, left + j)) continue;
        const double* inputs = &x.values[x.index(n, top + i, left + j, 0)];
        for (int64_t out = 0, first = 0; out < shape.c; ++out) {
          if (group < x.shape.c && out == first + group) first = out;
          y.values[pixel * shape.c + out] +=
              std::transform_reduce(inputs + first, inputs + first + group,
                                    &weight.values[weight.index(out, i, j, 0)], 0.0);
        }
      }
    }
  }
  return y;
}

Tensor add(const Tensor& x, const Tensor& repeated) {
  Tensor y = x;
  for (size_t i = 0; i < y.values.size(); ++i)
    y.values[i] += repeated.values[i % repeated.values.size()];
  return y;
}

Tensor multiply(const Tensor& x, const Tensor& repeated) {
  Tensor y = x;
  for (size_t i = 0; i < y.values.size(); ++i)
    y.values[i] *= repeated.values[i % repeated.values.size()];
  return y;
}

Tensor concatenate(const Tensor& left, const Tensor& right) {
  Shape shape = left.shape;
  shape.c += right.shape.c;
  return generate(shape, [&](int64_t n, int64_t h, int64_t w, int64_t c) {
    return c < left.shape.c ? left.at(n, h, w, c) : right.at(n, h, w, c - left.shape.c);
  });
}

Tensor relu(Tensor x) {
  for (double& value : x.values) value = std::max(value, 0.0);
  return x;
}

Tensor gelu(Tensor x) {
  for (double& value : x.values) value *= (1 + std::erf(value / std::numbers::sqrt2)) / 2;
  return x;
}

Tensor unary(Tensor x, const Unary& function) {
  for (double& value : x.values) value = value_of(function, value);
  return x;
}

Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double epsilon) {
  return normalize(x, x.shape.c, [&](int64_t i) { return i % x.shape.c; }, scale, shift, epsilon);
}

Tensor frozen_batch_norm(Tensor x, const Tensor& scale, const Tensor& shift, const Tensor& mean,
                         const Tensor& variance) {
  for (size_t i = 0; i < x.values.size(); ++i) {
    const size_t c = i % x.shape.c;
    x.values[i] = (x.values[i] - mean.values[c]) / std::sqrt(variance.values[c] + 1e-5);
  }
  return add(multiply(x, scale), shift);
}

Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& shift, double epsilon) {
  return normalize(
      x, x.shape.rows(), [&](int64_t i) { return i / x.shape.c; }, scale, shift, epsilon);
}

Tensor attention(const Tensor& qkv, int64_t head_width) {
  const int64_t width = qkv.shape.c / 3;
  const auto third = [&](int64_t which) {
    return generate({qkv.shape.n, 1, qkv.shape.w, width},
                    [&](int64_t n, int64_t, int64_t token, int64_t c) {
                      return qkv.at(n, 0, token, which * width + c);
                    });
  };
  return attention(third(0), third(1), third(2), head_width,
                   [](int64_t, int64_t, int64_t) { return 0.0; });
}

Tensor max_pool(const Tensor& x, const ConvParams& window) {
  const Shape shape{x.shape.n, window.positions(x.shape.h), window.positions(x.shape.w), x.shape.c};
  return generate(shape, [&](int64_t n, int64_t h, int64_t w, int64_t c) {
    double largest = -std::numeric_limits<double>::infinity();
    for (int64_t tap = 0; tap < window.size * window.size; ++tap) {
      const int64_t row = h * window.stride - window.padding + tap / window.size;
      const int64_t column = w * window.stride - window.padding + tap % window.size;
      if (x.has(row, column)) largest = std::max(largest, x.at(n, row, column, c));
    }
    return largest;
  });
}

Tensor average_pool(const Tensor& x, const ConvParams& window, bool counts_padding) {
  const Shape shape{x.shape.n, window.positions(x.shape.h), window.positions(x.shape.w), x.shape.c};
  return generate(shape, [&](int64_t n, int64_t h, int64_t w, int64_t c) {
    const int64_t top = h * window.stride - window.padding;
    const int64_t left = w * window.stride - window.padding;
    const auto [sum, pixels] = sum_over(x, n, c, top, top + window.size, left, left + window.size);
    return sum / (counts_padding ? static_cast<double>(window.size * window.size) : pixels);
  });
}

Tensor adaptive_pool(const Tensor& x, int64_t height, int64_t width) {
  return generate(
      {x.shape.n, height, width, x.shape.c}, [&](int64_t n, int64_t h, int64_t w, int64_t c) {
        const auto [sum, pixels] =
            sum_over(x, n, c, h * x.shape.h / height, ceil_div((h + 1) * x.shape.h, height),
                     w * x.shape.w / width, ceil_div((w + 1) * x.shape.w, width));
        return sum / pixels;
      });
}

Tensor mean_pool(const Tensor& x) {
  const int64_t pixels = x.shape.h * x.shape.w;
  return generate({x.shape.n, 1, 1, x.shape.c}, [&](int64_t n, int64_t, int64_t, int64_t c) {
    double sum = 0;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) sum += x.at(n, 0, pixel, c);
    return sum / static_cast<double>(pixels);
  });
}

Tensor embed(const Tensor& patches, const Tensor& first, const Tensor& positions) {
  const Shape shape{patches.shape.n, 1, patches.shape.h * patches.shape.w + 1, patches.shape.c};
  const Tensor tokens = generate(shape, [&](int64_t n, int64_t, int64_t token, int64_t c) {
    return token == 0 ? first.values[c] : patches.at(n, 0, token - 1, c);
  });
  return add(tokens, positions);
}

Tensor embed_with_registers(const Tensor& patches, const Tensor& first, const Tensor& positions,
                            const Tensor& registers) {
  const Tensor placed = add(patches, positions);
  const int64_t prefix = 1 + registers.shape.n;
  return generate({patches.shape.n, 1, prefix + positions.shape.n, patches.shape.c},
                  [&](int64_t n, int64_t, int64_t token, int64_t c) {
                    if (token >= prefix) return placed.at(n, 0, token - prefix, c);
                    return token == 0 ? first.values[c] : registers.at(token - 1, 0, 0, c);
                  });
}

Tensor halving_pool(const Tensor& x) {
  return generate({x.shape.n, (x.shape.h + 1) / 2, (x.shape.w + 1) / 2, x.shape.c},
                  [&](int64_t n, int64_t h, int64_t w, int64_t c) {
                    double sum = 0;
                    int count = 0;
                    for (int64_t tap = 0; tap < 4; ++tap) {
                      if (!x.has(2 * h + tap / 2, 2 * w + tap % 2)) continue;
                      sum += x.at(n, 2 * h + tap / 2, 2 * w + tap % 2, c);
                      ++count;
                    }
                    return sum / count;
                  });
}

Tensor mean_of_tokens(const Tensor& x, int64_t first) {
  return generate({x.shape.n, 1, 1, x.shape.c}, [&](int64_t n, int64_t, int64_t, int64_t c) {
    double sum = 0;
    for (int64_t token = first; token < x.shape.w; ++token) sum += x.at(n, 0, token, c);
    return sum / static_cast<double>(x.shape.w - first);
  });
}

Tensor first_token(const Tensor& x) {
  return generate({x.shape.n, 1, 1, x.shape.c},
                  [&](int64_t n, int64_t, int64_t, int64_t c) { return x.at(n, 0, 0, c); });
}

Tensor generate(const Shape& shape,
                const std::function<double(int64_t, int64_t, int64_t, int64_t)>& element) {
  Tensor y(shape);
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const int64_t row = i / shape.c;
    y.values[i] =
        element(row / (shape.h * shape.w), row / shape.w % shape.h, row % shape.w, i % shape.c);
  }
  return y;
}

double broadcast(const Tensor& x, int64_t n, int64_t h, int64_t w, int64_t c) {
  return x.at(n % x.shape.n, h % x.shape.h, w % x.shape.w, c % x.shape.c);
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, int64_t head_width,
                 const std::function<double(int64_t, int64_t, int64_t)>& added) {
  Tensor y(q.shape);
  const int64_t heads = q.shape.c / head_width;
  for (int64_t i = 0; i < q.shape.n * q.shape.w * heads; ++i) {
    const int64_t n = i / heads / q.shape.w;
    const int64_t head = i % heads;
    const int64_t shared = head / (q.shape.c / k.shape.c) * head_width;
    const std::span query = std::span(q.values).subspan(i * head_width, head_width);
    const std::span mixture = std::span(y.values).subspan(i * head_width, head_width);
    double total = 0;
    for (int64_t key = 0; key < k.shape.w; ++key) {
      const double score = std::transform_reduce(query.begin(), query.end(),
                                                 &k.values[k.index(n, 0, key, shared)], 0.0);
      const double weight =
          std::exp(score / std::sqrt(head_width) + added(head, i / heads % q.shape.w, key));
      total += weight;
      const double* value = &v.values[v.index(n, 0, key, shared)];
      for (int64_t c = 0; c < head_width; ++c) mixture[c] += weight * value[c];
    }
    for (double& element : mixture) element = total == 0 ? 0 : element / total;
  }
  return y;
}

}  // namespace isotrain::reference
