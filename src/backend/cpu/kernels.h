#pragma once

#include <array>

#include "backend/common/kernel_table.h"

/// Compiles a kernel, with all that it calls, for AVX-512 too, and lets the loader choose. Both
/// make the same IEEE operations in the same order. The loader would choose before TSan has
/// started.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define ISOTRAIN_WIDEST_VECTORS [[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "default")]]
#else
#define ISOTRAIN_WIDEST_VECTORS
#endif

namespace isotrain::cpu {

// Every kernel here computes in fp32. cpu_backend.cpp widens 16-bit operands before it, and rounds
// its results after it.

void add_attention(KernelTable& table);
void add_batch_norm(KernelTable& table);
void add_conv(KernelTable& table);
void add_dropout(KernelTable& table);
void add_elementwise(KernelTable& table);
void add_gelu(KernelTable& table);
void add_layer_norm(KernelTable& table);
void add_loss(KernelTable& table);
void add_pool(KernelTable& table);
void add_step_ops(KernelTable& table);
void add_thor(KernelTable& table);
void add_tokens(KernelTable& table);

inline constexpr std::array kKernelFiles{
    add_attention,  add_batch_norm, add_conv, add_dropout,  add_elementwise, add_gelu,
    add_layer_norm, add_loss,       add_pool, add_step_ops, add_thor,        add_tokens};

}  // namespace isotrain::cpu
