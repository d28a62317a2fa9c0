#include "backend/cuda/cublaslt.h"

#include <algorithm>

#include "base/errors.h"

namespace isotrain::cuda {

namespace {

/// So many of the heuristic's algorithms are asked for.
constexpr int kOffers = 16;

void check_cublas(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLASLt failed in {}: {}", what, cublasLtGetStatusString(status));
}

cudaDataType_t type_of(DType type) {
  if (type == DType::BF16) return CUDA_R_16BF;
  return type == DType::F16 ? CUDA_R_16F : CUDA_R_32F;
}

/// `rows` and `columns` are those after the transposition.
Owned<cublasLtMatrixLayout_t> layout_of(const Matrix& matrix, int64_t rows, int64_t columns,
                                        int64_t batch) {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t made = nullptr;
  check_cublas(
      cublasLtMatrixLayoutCreate(&made, type_of(matrix.type), rows, columns, matrix.stride),
      "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t> layout(made, cublasLtMatrixLayoutDestroy);
  if (batch == 1) return layout;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check_cublas(cublasLtMatrixLayoutSetAttribute(made, attribute, &value, sizeof(value)),
                 "cublasLtMatrixLayoutSetAttribute");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

template <class Value>
void set_attribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                   Value value) {
  check_cublas(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof(value)),
               "cublasLtMatmulDescSetAttribute");
}

Owned<cublasLtMatmulDesc_t> operation_of(const GemmShape& shape, std::int32_t multiprocessors) {
  cublasLtMatmulDesc_t made = nullptr;
  check_cublas(
      cublasLtMatmulDescCreate(
          &made, shape.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
      "cublasLtMatmulDescCreate");
  Owned<cublasLtMatmulDesc_t> operation(made, cublasLtMatmulDescDestroy);
  const auto orientation = [](const Matrix& matrix) -> std::int32_t {
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  set_attribute(made, CUBLASLT_MATMUL_DESC_TRANSA, orientation(shape.a));
  set_attribute(made, CUBLASLT_MATMUL_DESC_TRANSB, orientation(shape.b));
  set_attribute(made, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, multiprocessors);
  return operation;
}

Owned<cublasLtMatmulPreference_t> preference_of(const GemmShape& shape, uint32_t reductions) {
  cublasLtMatmulPreference_t made = nullptr;
  check_cublas(cublasLtMatmulPreferenceCreate(&made), "cublasLtMatmulPreferenceCreate");
  Owned<cublasLtMatmulPreference_t> preference(made, cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(made, attribute, &value, sizeof(value)),
                 "cublasLtMatmulPreferenceSetAttribute");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(shape.workspace_bytes));
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions);
  const auto align = [&](cublasLtMatmulPreferenceAttributes_t attribute, const Matrix& matrix) {
    set(attribute, static_cast<uint32_t>(std::max(shape.alignment_bytes, bytes_of(matrix.type))));
  };
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, shape.a);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, shape.b);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, shape.c);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, shape.c);
  return preference;
}

/// The settings of an algorithm that decide the order of its sums.
std::string name_of(const cublasLtMatmulAlgo_t& algorithm) {
  const auto setting = [&](cublasLtMatmulAlgoConfigAttributes_t attribute, auto value) {
    size_t written = 0;
    check_cublas(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof(value),
                                                      &written),
                 "cublasLtMatmulAlgoConfigGetAttribute");
    return value;
  };
  return fmt::format(
      "cuBLASLt algorithm {} tile {} stages {} inner {} split {} reduction {} option {} cluster {}",
      setting(CUBLASLT_ALGO_CONFIG_ID, std::int32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_TILE_ID, uint32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_STAGES_ID, uint32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, std::uint16_t{}),
      setting(CUBLASLT_ALGO_CONFIG_SPLITK_NUM, std::int32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, uint32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, uint32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, std::uint16_t{}));
}

/// All that an algorithm's result may depend on.
std::string describe(const GemmShape& shape, bool has_bias) {
  std::string text = fmt::format("{} {} {} {} {} {} {}", shape.rows, shape.columns, shape.depth,
                                 shape.batch, shape.accumulate, shape.tf32, has_bias);
  for (const Matrix& matrix : {shape.a, shape.b, shape.c}) {
    text += fmt::format(", {} {} {} {}", to_string(matrix.type), matrix.stride, matrix.batch_stride,
                        matrix.transposed);
  }
  return text;
}

/// A product as cuBLASLt is told of it.
class Matmul {
 public:
  Matmul(Owned<cublasLtHandle_t> handle, const GemmShape& shape, bool has_bias, int multiprocessors)
      : handle_(std::move(handle)),
        shape_(shape),
        has_bias_(has_bias),
        operation_(operation_of(shape, multiprocessors)),
        left_(layout_of(shape.a, shape.rows, shape.depth, shape.batch)),
        right_(layout_of(shape.b, shape.depth, shape.columns, shape.batch)),
        result_(layout_of(shape.c, shape.rows, shape.columns, shape.batch)) {
    if (has_bias)
      set_attribute(operation_.get(), CUBLASLT_MATMUL_DESC_EPILOGUE,
                    uint32_t{CUBLASLT_EPILOGUE_BIAS});
  }

  /// What the heuristic offers, the fastest first.
  std::vector<cublasLtMatmulHeuristicResult_t> offers(uint32_t reductions) const {
    set_bias(256);  // the heuristic looks only at how its address is aligned
    std::vector<cublasLtMatmulHeuristicResult_t> offered(kOffers);
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), operation_.get(), left_.get(), right_.get(), result_.get(), result_.get(),
        preference_of(shape_, reductions).get(), kOffers, offered.data(), &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED ||
        (has_bias_ && status == CUBLAS_STATUS_INVALID_VALUE))
      return {};
    check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
    offered.resize(found);
    return offered;
  }

  BiasedGemm by(const cublasLtMatmulAlgo_t& algorithm, float scale) const {
    return [*this, algorithm, scale](const void* a, const void* b, const void* bias, void* c,
                                     void* workspace, void* stream) {
      set_bias(reinterpret_cast<std::uintptr_t>(bias));
      const float kept = shape_.accumulate ? 1 : 0;
      check_cublas(
          cublasLtMatmul(handle_.get(), operation_.get(), &scale, a, left_.get(), b, right_.get(),
                         &kept, c, result_.get(), c, result_.get(), &algorithm, workspace,
                         shape_.workspace_bytes, static_cast<cudaStream_t>(stream)),
          "cublasLtMatmul");
    };
  }

 private:
  void set_bias(std::uintptr_t address) const {
    if (has_bias_) set_attribute(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, address);
  }

  Owned<cublasLtHandle_t> handle_;
  GemmShape shape_;
  bool has_bias_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> left_, right_, result_;
};

}  // namespace

CublasLt::CublasLt(Trials& trials) : trials_(trials) {
  cublasLtHandle_t made = nullptr;
  check_cublas(cublasLtCreate(&made), "cublasLtCreate");
  handle_ = {made, cublasLtDestroy};
}

// NVIDIA's fault 5807900, of kernels that use Tensor Memory. CUDA 13.2, with cuBLAS 13.3, mends it.
bool CublasLt::needs_gpu_to_itself(int architecture) {
  return (architecture == 10 || architecture == 11) && cublasLtGetVersion() < 130300;
}

BiasedGemm CublasLt::product(const GemmShape& shape, bool has_bias, EngineRequest& choice) const {
  const Matmul matmul(handle_, shape, has_bias, choice.multiprocessors);
  // A sum that is split goes through the workspace in fp32, and is added up by a second kernel. If
  // all such algorithms are wrong, those that split no sum are left.
  for (const uint32_t reductions :
       {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE}) {
    std::vector<cublasLtMatmulAlgo_t> right;
    for (const cublasLtMatmulHeuristicResult_t& offer : matmul.offers(reductions)) {
      const auto trial = [&] { return try_product(shape, has_bias, matmul.by(offer.algo, 1)); };
      if (trials_.passes(describe(shape, has_bias), name_of(offer.algo), choice, trial))
        right.push_back(offer.algo);
      if (count_of(right) > choice.place) break;
    }
    if (right.empty()) continue;
    choice.add(name_of(right.back()));
    return matmul.by(right.back(), shape.scale);
  }
  if (has_bias) return {};
  fail("cuBLASLt has no {} GEMM of {} x {} x {} on this GPU{}; try --precision fp32",
       to_string(shape.a.type), shape.rows, shape.columns, shape.depth,
       choice.wrong.empty() ? "" : " that gives the right result");
}

}  // namespace isotrain::cuda
