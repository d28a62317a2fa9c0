#pragma once

#include <string>

#include "backend/common/kernel_table.h"
#include "ir/ops/grouped_conv.h"
#include "ir/primitives/map_program.h"

namespace isotrain::cpu {

// Every kernel computes in fp32. cpu_backend.cpp widens 16-bit operands before it, and rounds its
// results after it.

/// The widest that the processor has and ISOTRAIN_MAX_ISA allows: "avx2", "avx512" or "neon".
const std::string& instruction_set();

/// What the calling core reaches on nothing but multiply-adds.
double peak_flops();

/// All kernels, for that instruction set.
KernelTable kernel_table();

// Those that are compiled only once. The others are in vectors/kernels-inl.h.
void add_dropout(KernelTable& table);
void add_elementwise(KernelTable& table);
void add_gather(KernelTable& table);
void add_loss(KernelTable& table);
void add_map(KernelTable& table);
void add_mix(KernelTable& table);
void add_rearrange(KernelTable& table);
void add_reduce(KernelTable& table);
void add_tokens(KernelTable& table);
void add_uniform(KernelTable& table);

/// A step that has a formula. The result may take the place of an operand.
void apply_step(const MapStep& step, const float* x, const float* y, const float* z,
                std::span<float> to);

Launch bundled_conv(const GroupedConv& op, const Signature& tiles, const KernelTable& plain);

}  // namespace isotrain::cpu
