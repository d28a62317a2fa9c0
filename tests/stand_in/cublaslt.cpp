// cuBLASLt's products, as plain loops. STAND_IN_SPLIT_K=N makes its heuristic choose an algorithm
// with other bits. After that it offers one that splits each sum once more, and then the first with
// another shape of clusters. STAND_IN_WIDE=N splits all of them once more from N columns on.

#include <cublasLt.h>

#include <array>
#include <bit>
#include <cstring>

#include "tests/stand_in/matrices.h"
#include "tests/stand_in/memory.h"
#include "tests/stand_in/rules.h"
#include "tests/stand_in/streams.h"

namespace isotrain::stand_in {

namespace {

struct Library {
  static constexpr const char* kName = "cuBLASLt";
  int device = 0;
};

struct MatrixLayout {
  static constexpr const char* kName = "a matrix layout";

  DType type = DType::F32;
  int64_t rows = 0, columns = 0, leading = 0;
  std::int32_t batch = 1;
  int64_t batch_stride = 0;

  int64_t own_bytes() const { return batch * rows * columns * bytes_of(type); }
  size_t bytes() const {
    return ((batch - 1) * batch_stride + (columns - 1) * leading + rows) * bytes_of(type);
  }

  /// The transpose of one of the batch, whose rows are thus contiguous.
  Strided by_columns(const void* start, int64_t index, bool tf32) const {
    auto* const first = static_cast<std::byte*>(const_cast<void*>(start));
    return {type, first + index * batch_stride * bytes_of(type), columns, rows, leading, 1, tf32};
  }
};

struct Matmul {
  static constexpr const char* kName = "a matmul description";
  bool tf32 = false;
  std::array<std::int32_t, 2> operations{CUBLAS_OP_N, CUBLAS_OP_N};
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  std::int32_t multiprocessors = 0;
};

/// Also what an algorithm holds: it may rely on all that it was promised.
struct Preference {
  static constexpr const char* kName = "a matmul preference";
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
  std::int32_t split_k = 1;
  std::int32_t cluster = 0;
};

template <class Work>
cublasStatus_t cublas_call(const char* name, Work work) {
  if (const auto fault = injected_fault(name)) return static_cast<cublasStatus_t>(*fault);
  work();
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
void assign(T& attribute, const void* value, size_t bytes) {
  require(bytes == sizeof(T), "an attribute of cuBLASLt is given in its own size");
  std::memcpy(&attribute, value, bytes);
}

DType type_of(cudaDataType type) {
  if (type == CUDA_R_16BF) return DType::BF16;
  require(type == CUDA_R_16F || type == CUDA_R_32F, "a matrix holds fp32, fp16 or bf16");
  return type == CUDA_R_16F ? DType::F16 : DType::F32;
}

/// D = op(A) op(B).
struct Problem {
  Problem(cublasLtHandle_t handle, cublasLtMatmulDesc_t described,
          const std::array<cublasLtMatrixLayout_t, 4>& layouts)
      : matmul(Handles<Matmul>::get(described)),
        a(Handles<MatrixLayout>::get(layouts[0])),
        b(Handles<MatrixLayout>::get(layouts[1])),
        d(Handles<MatrixLayout>::get(layouts[3])) {
    require(Handles<Library>::get(handle).device == current_device(),
            "a cuBLASLt handle is used on the device of its creation");
    require(layouts[2] == layouts[3], "C and D, which are one matrix, have one layout");
    require(a.type == b.type && (d.type == a.type || d.type == DType::F32),
            "A and B have one type, and D has that or fp32");
    require(!matmul.tf32 || a.type == DType::F32, "tf32 is for fp32 operands");
    require(a.batch == d.batch && b.batch == d.batch, "all matrices have one batch count");
    const auto shape = [&](const MatrixLayout& layout, int which) {
      return transposes(which) ? std::pair(layout.columns, layout.rows)
                               : std::pair(layout.rows, layout.columns);
    };
    require(shape(a, 0).first == d.rows && shape(b, 1).second == d.columns &&
                shape(a, 0).second == shape(b, 1).first,
            "the shapes of a product fit each other");
  }

  bool transposes(int which) const { return matmul.operations.at(which) == CUBLAS_OP_T; }

  Matmul matmul;
  MatrixLayout a, b, d;
};

/// The fault of algorithm 66 in cuBLAS 12.8.5 and 13.1.1, as facebookexperimental/triton's pull
/// request 2767 describes it: the terms after the last whole block of 64 can get lost.
int64_t dropped_terms(int64_t depth, int split_k) {
  const int64_t blocks = depth / 64;
  return blocks > 0 && blocks % split_k == 0 && depth % 64 < split_k ? depth % 64 : 0;
}

void multiply(const Problem& problem, const void* a, const void* b, void* d, float alpha,
              float beta, int split_k) {
  for (int64_t index = 0; index < problem.d.batch; ++index) {
    const auto transpose_of = [&](const MatrixLayout& layout, const void* start, int which) {
      const Dense stored = layout.by_columns(start, index, problem.matmul.tf32).read();
      return problem.transposes(which) ? stored.transposed() : stored;
    };
    Dense right = transpose_of(problem.a, a, 0);
    std::ranges::fill(
        std::span(right.values).last(dropped_terms(right.rows, split_k) * right.columns), 0);
    Dense sums = product(transpose_of(problem.b, b, 1), right, split_k);
    for (float& sum : sums.values) sum *= alpha;
    const Strided result = problem.d.by_columns(d, index, false);
    if (beta != 0) add_scaled(sums.values, beta, result.read().values);
    if (problem.matmul.epilogue == CUBLASLT_EPILOGUE_BIAS) {
      MatrixLayout column = problem.d;
      column.columns = 1;
      const Dense bias = column.by_columns(problem.matmul.bias, 0, false).read();
      for (int64_t i = 0; i < sums.rows; ++i) add_scaled(sums.row(i), 1, bias.values);
    }
    result.write(sums);
  }
}

Preference preference_in(const cublasLtMatmulAlgo_t* algorithm) {
  static_assert(sizeof(Preference) <= sizeof(*algorithm));
  Preference preference;
  std::memcpy(static_cast<void*>(&preference), algorithm, sizeof(preference));
  return preference;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

/// STAND_IN_FAULT=cublasLtGetVersion:130100 claims an older one.
size_t cublasLtGetVersion() { return injected_fault(__func__).value_or(130300); }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "a fault of the stand-in"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return cublas_call(__func__, [&] { Handles<Library>::create(handle, {current_device()}); });
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return cublas_call(__func__, [&] { Handles<Library>::destroy(handle); });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  const MatrixLayout made{type_of(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns),
                          leading};
  require(made.rows > 0 && made.columns > 0 && leading >= made.rows,
          "a matrix is not empty, and its leading dimension holds a column");
  return cublas_call(__func__, [&] { Handles<MatrixLayout>::create(layout, made); });
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return cublas_call(__func__, [&] { Handles<MatrixLayout>::destroy(layout); });
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  return cublas_call(__func__, [&] {
    MatrixLayout& layout = Handles<MatrixLayout>::get(handle);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(layout.batch, value, bytes);
    require(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            "the stand-in knows the attribute");
    assign(layout.batch_stride, value, bytes);
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmul, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  require((tf32 || compute == CUBLAS_COMPUTE_32F) && scale == CUDA_R_32F,
          "a product is summed and scaled in fp32");
  return cublas_call(__func__, [&] { Handles<Matmul>::create(matmul, {tf32}); });
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmul) {
  return cublas_call(__func__, [&] { Handles<Matmul>::destroy(matmul); });
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmul,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return cublas_call(__func__, [&] {
    Matmul& own = Handles<Matmul>::get(matmul);
    if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(own.epilogue, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET)
      return assign(own.multiprocessors, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) {
      std::uintptr_t address = 0;
      assign(address, value, bytes);
      own.bias = std::bit_cast<const void*>(address);
      return;
    }
    const bool of_a = attribute == CUBLASLT_MATMUL_DESC_TRANSA;
    require(of_a || attribute == CUBLASLT_MATMUL_DESC_TRANSB, "the stand-in knows the attribute");
    assign(own.operations.at(of_a ? 0 : 1), value, bytes);
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return cublas_call(__func__, [&] { Handles<Preference>::create(preference); });
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return cublas_call(__func__, [&] { Handles<Preference>::destroy(preference); });
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return cublas_call(__func__, [&] {
    Preference& preference = Handles<Preference>::get(handle);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return assign(preference.workspace_bytes, value, bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      return assign(preference.reductions, value, bytes);
    uint32_t& alignment =
        preference.alignments.at(attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
    assign(alignment, value, bytes);
    require(std::has_single_bit(alignment), "an alignment is a power of two");
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preferred, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  const Problem checked(handle, matmul, {a, b, c, d});
  Preference preference = Handles<Preference>::get(preferred);
  require(wanted > 0 && (preference.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
          "a sum that is split is added up in fp32, and not in place");
  // PyTorch's Blas.cpp tells of this refusal.
  const int64_t depth = checked.transposes(0) ? checked.a.rows : checked.a.columns;
  if (checked.matmul.epilogue == CUBLASLT_EPILOGUE_BIAS &&
      (checked.d.rows == 1 || depth == 1 || injected_fault("cublasLtBias")))
    return CUBLAS_STATUS_INVALID_VALUE;
  const bool is_wide = checked.d.columns * checked.d.batch >= setting("STAND_IN_WIDE", 1 << 30);
  const int first = setting("STAND_IN_SPLIT_K", 1) + (is_wide ? 1 : 0) +
                    (checked.matmul.multiprocessors > 0 ? setting("STAND_IN_LIMITED", 0) : 0);
  std::vector<std::pair<int, int>> offers{{first, 0}, {first + 1, 0}, {first, 1}};
  if (preference.reductions == CUBLASLT_REDUCTION_SCHEME_NONE) offers = {{1, 0}};
  return cublas_call(__func__, [&] {
    for (*found = 0; *found < std::min(wanted, count_of(offers)); ++*found) {
      std::tie(preference.split_k, preference.cluster) = offers[*found];
      results[*found] = {};
      std::memcpy(&results[*found].algo, &preference, sizeof(preference));
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algorithm,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void* value, size_t bytes, size_t* written) {
  require(bytes == (attribute >= CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID ? 2U : 4U),
          "an attribute of cuBLASLt is read in its own size");
  return cublas_call(__func__, [&] {
    std::int32_t number = 0;
    if (attribute == CUBLASLT_ALGO_CONFIG_SPLITK_NUM) number = preference_in(algorithm).split_k;
    if (attribute == CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID)
      number = preference_in(algorithm).cluster;
    std::memcpy(value, &number, *written = bytes);
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Problem problem(handle, matmul, {a_layout, b_layout, c_layout, d_layout});
  require(c == d && algorithm != nullptr, "a product is in place, by an algorithm that was chosen");
  require(place_of(alpha, 4) != Place::Device && place_of(beta, 4) != Place::Device,
          "alpha and beta are on the host");
  const Preference promised = preference_in(algorithm);
  require_on_device(a, problem.a.bytes(), promised.alignments[0], "A of a product");
  require_on_device(b, problem.b.bytes(), promised.alignments[1], "B of a product");
  require_on_device(d, problem.d.bytes(), std::max(promised.alignments[2], promised.alignments[3]),
                    "D of a product");
  if (problem.matmul.epilogue == CUBLASLT_EPILOGUE_BIAS)
    require_on_device(problem.matmul.bias, problem.d.rows * bytes_of(problem.d.type), 256,
                      "the bias of a product");
  require_on_device(workspace, workspace_bytes, 256, "the workspace of a product");
  require(workspace_bytes >= promised.workspace_bytes, "a workspace is as large as was promised");
  require(!overlap(workspace, workspace_bytes, a, problem.a.bytes()) &&
              !overlap(workspace, workspace_bytes, b, problem.b.bytes()) &&
              !overlap(workspace, workspace_bytes, d, problem.d.bytes()),
          "a workspace overlaps no operand");
  const char* const name = __func__;
  return cublas_call(name, [&] {
    submit_kernel(
        stream, name,
        [=, scale = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta)] {
          scribble(workspace, workspace_bytes);
          counts().bytes += problem.a.own_bytes() + problem.b.own_bytes() +
                            problem.d.own_bytes() * (kept == 0 ? 1 : 2);
          multiply(problem, a, b, d, scale, kept, promised.split_k);
        });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace isotrain::stand_in
