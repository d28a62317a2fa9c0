#if defined(ISOTRAIN_KERNELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ISOTRAIN_KERNELS_INL_H
#undef ISOTRAIN_KERNELS_INL_H
#else
#define ISOTRAIN_KERNELS_INL_H
#endif

#include <hwy/highway.h>

#include "backend/common/kernel_table.h"
#include "backend/cpu/conv_call.h"
#include "backend/cpu/product.h"
#include "backend/cpu/small_product.h"
#include "ir/ops/grouped_conv.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

// What the sources that are compiled for each instruction set offer each other.

void add_attention(KernelTable& table);
void add_batch_norm(KernelTable& table);
void add_bias(KernelTable& table);
void add_conv(KernelTable& table);
void add_grouped_conv(KernelTable& table);  ///< after the plain ones
void add_layer_norm(KernelTable& table);
void add_matmul(KernelTable& table);
void add_orthogonalize(KernelTable& table);
void add_pool(KernelTable& table);
void add_step_ops(KernelTable& table);
void add_thor(KernelTable& table);

/// `room` holds the product's `ProductScratch`.
void multiply(const Gemm& product, std::byte* room);
void multiply(const SmallGemm& product);
/// Whether `multiply` leaves it to `multiply_narrow`, for so small a weight.
bool is_narrow(const Gemm& product);
void multiply_narrow(const Gemm& product, std::byte* room);

void winograd(const ConvCall& conv, Workspace& workspace);
void grouped_winograd(const GroupedConv& op, const Call& call);

/// Adds gradients to their fixed-point sums, from element `first` on.
void deposit(const Deposit& into, int64_t first, const float* gradients, int64_t count);

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
