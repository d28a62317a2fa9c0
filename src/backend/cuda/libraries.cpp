#include "backend/cuda/libraries.h"

#include "backend/cuda/cublaslt.h"
#include "backend/cuda/cudnn_graphs.h"
#include "backend/cuda/kernels.h"
#include "base/errors.h"

namespace isotrain::cuda {

namespace {

class PortableLibraries final : public Libraries {
 public:
  explicit PortableLibraries(const EngineRequest& request) : request_(request) {}

  Gemm product(GemmShape shape) override {
    if (shape.tf32 || shape.a.type != DType::F32)
      fail("the portable kernels multiply only in fp32");
    if (shape.depth > (1 << 30))
      fail("a product of depth {} is too deep; lower --grain", shape.depth);
    return ordered_gemm(shape, request_.side_by_side);
  }
  Launch linear_with_bias(GemmShape /*shape*/) override {
    fail("the portable kernels multiply only in fp32");
  }
  Launch convolution(const Conv& op, const Signature& tiles) override {
    return conv_method(op, tiles) == ConvMethod::Winograd
               ? winograd(op, tiles, request_.side_by_side)
               : Launch();
  }
  Launch grouped_convolution(const GroupedConv& op, const Signature& tiles) override {
    return op.conv.shapes(tiles).weight.c == 1 ? depthwise(op, tiles) : Launch();
  }
  Launch attention(const Attention& /*op*/, const Signature& /*tiles*/) override { return {}; }

 private:
  const EngineRequest& request_;
};

/// Each algorithm is the one at the place that `choice` asks for, and is noted there.
class NvidiaLibraries final : public Libraries {
 public:
  NvidiaLibraries(int architecture, bool tries_engines, EngineRequest& choice)
      : trials_(tries_engines),
        cublaslt_(trials_),
        cudnn_(architecture, trials_),
        choice_(choice) {}

  Gemm product(GemmShape shape) override {
    if (choice_.has_failed()) return {};  // it would be tried, and never used
    return [swapped = by_columns(shape, false)](const void* a, const void* b, void* c,
                                                void* workspace, void* stream) {
      swapped(b, a, nullptr, c, workspace, stream);
    };
  }
  Launch linear_with_bias(GemmShape shape) override {
    const BiasedGemm swapped = by_columns(shape, true);
    if (!swapped) return {};
    return [swapped](const Addresses& at) {
      swapped(at.inputs[1], at.inputs[0], at.inputs[2], at.outputs[0], at.workspace, at.stream);
    };
  }
  Launch convolution(const Conv& op, const Signature& tiles) override {
    return cudnn_.convolution(op, op, tiles, choice_);
  }
  Launch grouped_convolution(const GroupedConv& op, const Signature& tiles) override {
    return cudnn_.convolution(op, op.conv, tiles, choice_);
  }
  Launch attention(const Attention& op, const Signature& tiles) override {
    return cudnn_.attention(op, tiles, choice_);
  }

 private:
  /// Read by columns each matrix is its transpose, so this is the product of b and a.
  BiasedGemm by_columns(GemmShape shape, bool has_bias) {
    std::swap(shape.rows, shape.columns);
    std::swap(shape.a, shape.b);
    return cublaslt_.product(shape, has_bias, choice_);
  }

  Trials trials_;
  CublasLt cublaslt_;
  Cudnn cudnn_;
  EngineRequest& choice_;
};

}  // namespace

std::unique_ptr<Libraries> portable_libraries(const EngineRequest& request) {
  return std::make_unique<PortableLibraries>(request);
}

std::unique_ptr<Libraries> nvidia_libraries(int architecture, bool tries_engines,
                                            EngineRequest& choice) {
  return std::make_unique<NvidiaLibraries>(architecture, tries_engines, choice);
}

}  // namespace isotrain::cuda
