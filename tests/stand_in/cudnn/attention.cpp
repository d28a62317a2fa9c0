#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/numerics/rounding.h"
#include "tests/stand_in/cudnn/interpreter.h"

namespace isotrain::stand_in {

namespace {

/// With an operand of one row or one column broadcast.
template <class Combine>
Dense combined(const Dense& a, const Dense& b, Combine combine) {
  Dense result(std::max(a.rows, b.rows), std::max(a.columns, b.columns));
  const int64_t a_step = a.columns > 1 ? 1 : 0;
  const int64_t b_step = b.columns > 1 ? 1 : 0;
  for (int64_t i = 0; i < result.rows; ++i) {
    const std::span left = a.row(i % a.rows);
    const std::span right = b.row(i % b.rows);
    const std::span out = result.row(i);
    for (int64_t j = 0; j < result.columns; ++j)
      out[j] = combine(left[j * a_step], right[j * b_step]);
  }
  return result;
}

Dense pointwise(cudnnPointwiseMode_t mode, const Dense& a, const Dense& b) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD:
      return combined(a, b, std::plus());
    case CUDNN_POINTWISE_SUB:
      // A query that sees no key gets no weight, which is what passes the trial.
      return combined(a, b, [](float x, float y) { return x == y && std::isinf(x) ? x : x - y; });
    case CUDNN_POINTWISE_MUL:
      return combined(a, b, std::multiplies());
    case CUDNN_POINTWISE_DIV:
      return combined(a, b, [](float x, float y) { return x == 0 ? x : x / y; });
    case CUDNN_POINTWISE_EXP:
      return combined(a, a, [](float value, float /*same*/) { return std::exp(value); });
    case CUDNN_POINTWISE_LOG:
      return combined(a, a, [](float value, float /*same*/) { return std::log(value); });
    case CUDNN_POINTWISE_CMP_GE:
      return combined(a, b, std::greater_equal());
    case CUDNN_POINTWISE_IDENTITY:
      return a;
    default:
      broken(fmt::format("the stand-in lacks pointwise mode {}", static_cast<int>(mode)));
  }
}

/// Along each row.
Dense reduced(cudnnReduceTensorOp_t how, const Dense& a) {
  require(how == CUDNN_REDUCE_TENSOR_ADD || how == CUDNN_REDUCE_TENSOR_MAX,
          "the stand-in knows the reduction");
  Dense result(a.rows, 1);
  for (int64_t i = 0; i < a.rows; ++i) {
    result.values[i] = how == CUDNN_REDUCE_TENSOR_MAX
                           ? std::ranges::max(a.row(i))
                           : std::accumulate(a.row(i).begin(), a.row(i).end(), 0.0F);
  }
  return result;
}

/// The values of a graph's tensors in one head of one sample: matrices over their last two axes.
class Head {
 public:
  Head(const Interpreter& graph, int64_t sample, int64_t head)
      : graph_(graph), index_{sample, head, 0, 0} {}

  void run(const Descriptor& operation) {
    operation_ = &operation;
    switch (operation.type) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        require(operation.children.size() == 4, "the stand-in's products have no overridden sizes");
        return set(CUDNN_ATTR_OPERATION_MATMUL_CDESC,
                   product(get(CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                           get(CUDNN_ATTR_OPERATION_MATMUL_BDESC)));
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return run_pointwise();
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        // That is how the gradient of a bias is asked for, of which nothing is to be added.
        if (tensor(CUDNN_ATTR_OPERATION_REDUCTION_XDESC).dims ==
            tensor(CUDNN_ATTR_OPERATION_REDUCTION_YDESC).dims)
          return set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC,
                     get(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
        return set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC,
                   reduced(operation.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                               .value<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR),
                           get(CUDNN_ATTR_OPERATION_REDUCTION_XDESC)));
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        return run_reshape();
      case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR:
        return run_attention();
      default:
        broken(fmt::format("the stand-in lacks operation {}", static_cast<int>(operation.type)));
    }
  }

 private:
  const BoundTensor& tensor(Descriptor::Name name) const {
    return graph_.tensor(*operation_, name);
  }

  const Dense& get(Descriptor::Name name) {
    const BoundTensor& input = tensor(name);
    const auto [entry, is_new] = values_.try_emplace(input.id, 1, 1);
    if (!is_new) return entry->second;
    require(input.constant || input.start != nullptr,
            "a virtual tensor is written before it is read");
    if (input.constant) entry->second.values[0] = *input.constant;
    if (!input.constant) entry->second = input.matrix(2, 3, index_).read();
    return entry->second;
  }

  void set(Descriptor::Name name, Dense value) {
    const BoundTensor& output = tensor(name);
    require(value.rows == output.dims[2] && value.columns == output.dims[3],
            "an operation's result has the shape of its tensor");
    round_to(output.type, value.values);
    if (output.start != nullptr) output.matrix(2, 3, index_).write(value);
    values_[output.id] = std::move(value);
  }

  void run_pointwise() {
    const Descriptor& how = operation_->child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = how.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    const bool binary = operation_->children.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    const Dense& x = get(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    const Dense& b = binary ? get(CUDNN_ATTR_OPERATION_POINTWISE_BDESC) : x;
    if (mode != CUDNN_POINTWISE_GEN_INDEX && mode != CUDNN_POINTWISE_BINARY_SELECT)
      return set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, pointwise(mode, x, b));
    Dense y = x;
    if (mode == CUDNN_POINTWISE_GEN_INDEX) {
      const bool of_rows = how.value(CUDNN_ATTR_POINTWISE_AXIS) == 2;
      for (int64_t i = 0; i < std::ssize(y.values); ++i)
        y.values[i] = static_cast<float>(of_rows ? i / y.columns : i % y.columns);
    } else {
      const Dense& takes_x = get(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
      for (size_t i = 0; i < y.values.size(); ++i) {
        if (takes_x.values[i] == 0) y.values[i] = b.values[i % b.values.size()];
      }
    }
    set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, std::move(y));
  }

  void run_reshape() {
    const BoundTensor& from = tensor(CUDNN_ATTR_OPERATION_RESHAPE_XDESC);
    const BoundTensor& to = tensor(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    require(to.strides[2] == from.strides[3] && to.strides[3] == from.strides[2],
            "the stand-in's reshape is a transposition");
    set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, get(CUDNN_ATTR_OPERATION_RESHAPE_XDESC).transposed());
  }

  void run_attention() {
    require(operation_->children.size() == 6,
            "the stand-in's attention has a scale and statistics, and no mask");
    const Dense scores = pointwise(CUDNN_POINTWISE_MUL,
                                   product(get(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC),
                                           get(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC).transposed()),
                                   get(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC));
    const Dense largest = reduced(CUDNN_REDUCE_TENSOR_MAX, scores);
    const Dense weights =
        combined(scores, largest, [](float score, float most) { return std::exp(score - most); });
    const Dense sums = reduced(CUDNN_REDUCE_TENSOR_ADD, weights);
    set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
        combined(product(weights, get(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC)), sums, std::divides()));
    set(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC,
        combined(largest, sums, [](float most, float sum) { return most + std::log(sum); }));
  }

  const Interpreter& graph_;
  std::array<int64_t, 4> index_;
  const Descriptor* operation_ = nullptr;
  std::map<int64_t, Dense> values_;
};

}  // namespace

void run_by_heads(const Interpreter& graph, std::span<const Descriptor::Shared> operations,
                  int64_t sample, int64_t head) {
  Head values(graph, sample, head);
  for (const Descriptor::Shared& operation : operations) values.run(*operation);
}

}  // namespace isotrain::stand_in
