#include "backend/cuda/cublaslt.h"

#include <algorithm>

#include "base/errors.h"

namespace isotrain::cuda {

namespace {

void check(cublasStatus_t status, const char* what) {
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
  check(cublasLtMatrixLayoutCreate(&made, type_of(matrix.type), rows, columns, matrix.stride),
        "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t> layout(made, cublasLtMatrixLayoutDestroy);
  if (batch == 1) return layout;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check(cublasLtMatrixLayoutSetAttribute(made, attribute, &value, sizeof(value)),
          "cublasLtMatrixLayoutSetAttribute");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

template <class Value>
void set_attribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                   Value value) {
  check(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof(value)),
        "cublasLtMatmulDescSetAttribute");
}

Owned<cublasLtMatmulDesc_t> operation_of(const GemmShape& shape) {
  cublasLtMatmulDesc_t made = nullptr;
  check(cublasLtMatmulDescCreate(
            &made, shape.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "cublasLtMatmulDescCreate");
  Owned<cublasLtMatmulDesc_t> operation(made, cublasLtMatmulDescDestroy);
  const auto orientation = [](const Matrix& matrix) -> std::int32_t {
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  set_attribute(made, CUBLASLT_MATMUL_DESC_TRANSA, orientation(shape.a));
  set_attribute(made, CUBLASLT_MATMUL_DESC_TRANSB, orientation(shape.b));
  return operation;
}

Owned<cublasLtMatmulPreference_t> preference_of(const GemmShape& shape) {
  cublasLtMatmulPreference_t made = nullptr;
  check(cublasLtMatmulPreferenceCreate(&made), "cublasLtMatmulPreferenceCreate");
  Owned<cublasLtMatmulPreference_t> preference(made, cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(made, attribute, &value, sizeof(value)),
          "cublasLtMatmulPreferenceSetAttribute");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(shape.workspace_bytes));
  // A sum that is split goes through the workspace in fp32, and is added up by a second kernel.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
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
    check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof(value),
                                               &written),
          "cublasLtMatmulAlgoConfigGetAttribute");
    return value;
  };
  return fmt::format(
      "cuBLASLt algorithm {} tile {} stages {} inner {} split {} reduction {} option {}",
      setting(CUBLASLT_ALGO_CONFIG_ID, std::int32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_TILE_ID, uint32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_STAGES_ID, uint32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, std::uint16_t{}),
      setting(CUBLASLT_ALGO_CONFIG_SPLITK_NUM, std::int32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, uint32_t{}),
      setting(CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, uint32_t{}));
}

}  // namespace

CublasLt::CublasLt() {
  cublasLtHandle_t made = nullptr;
  check(cublasLtCreate(&made), "cublasLtCreate");
  handle_ = {made, cublasLtDestroy};
}

CublasLt::BiasedGemm CublasLt::product(const GemmShape& shape, bool has_bias,
                                       EngineRequest& choice) const {
  const auto operation = operation_of(shape);
  if (has_bias) {
    set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
    // The heuristic looks only at how its address is aligned.
    set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, std::uintptr_t{256});
  }
  const auto left = layout_of(shape.a, shape.rows, shape.depth, shape.batch);
  const auto right = layout_of(shape.b, shape.depth, shape.columns, shape.batch);
  const auto result = layout_of(shape.c, shape.rows, shape.columns, shape.batch);
  std::vector<cublasLtMatmulHeuristicResult_t> offered(choice.place + 1);
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), operation.get(), left.get(), right.get(), result.get(), result.get(),
      preference_of(shape).get(), count_of(offered), offered.data(), &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "cublasLtMatmulAlgoGetHeuristic");
  if (found == 0) {
    fail("cuBLASLt has no {} GEMM of {} x {} x {} on this GPU; try --precision fp32",
         to_string(shape.a.type), shape.rows, shape.columns, shape.depth);
  }
  const cublasLtMatmulHeuristicResult_t chosen = offered[found - 1];
  choice.add(name_of(chosen.algo));
  return [=, handle = handle_](const void* a, const void* b, const void* bias, void* c,
                               void* workspace, void* stream) {
    if (has_bias)
      set_attribute(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                    reinterpret_cast<std::uintptr_t>(bias));
    const float kept = shape.accumulate ? 1 : 0;
    check(cublasLtMatmul(handle.get(), operation.get(), &shape.scale, a, left.get(), b, right.get(),
                         &kept, c, result.get(), c, result.get(), &chosen.algo, workspace,
                         shape.workspace_bytes, static_cast<cudaStream_t>(stream)),
          "cublasLtMatmul");
  };
}

}  // namespace isotrain::cuda
