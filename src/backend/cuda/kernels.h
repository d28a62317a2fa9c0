#pragma once

#include <array>

#include "backend/common/kernel_table.h"
#include "backend/cuda/libraries.h"
#include "ir/scratch/conv.h"

namespace isotrain::cuda {

// No kernel here adds floats atomically, and the order of each sum follows from the shapes alone.
// In fp32 it is the order of base/numerics/order.h, unless NVIDIA's libraries multiply.

void add_accumulate(KernelTable& table);
void add_attention(KernelTable& table, Libraries& libraries);
void add_batch_norm(KernelTable& table);
void add_normalize(KernelTable& table);
void add_channels(KernelTable& table);
void add_sum_rows(KernelTable& table);
void add_conv(KernelTable& table, Libraries& libraries);
void add_dropout(KernelTable& table);
void add_elementwise(KernelTable& table);
void add_gelu(KernelTable& table);
void add_gather(KernelTable& table);
void add_grouped_conv(KernelTable& table, Libraries& libraries);  ///< after the plain ones
void add_layer_norm(KernelTable& table);
void add_loss(KernelTable& table);
void add_map(KernelTable& table);
void add_matmul(KernelTable& table, Libraries& libraries);
void add_max_pool(KernelTable& table);
void add_mix(KernelTable& table);
void add_orthogonalize(KernelTable& table, Libraries& libraries);
void add_pool(KernelTable& table);
void add_rearrange(KernelTable& table);
void add_reduce(KernelTable& table);
void add_step_ops(KernelTable& table);
void add_thor(KernelTable& table, Libraries& libraries);
void add_tokens(KernelTable& table);
void add_uniform(KernelTable& table);

/// These keep the CPU's order, in fp32. The second is for a `ConvMethod::Winograd`. How many of
/// them run `side_by_side` changes how they are spread over the GPU, and no bit.
Gemm ordered_gemm(const GemmShape& shape, int side_by_side);
Launch winograd(const Conv& op, const Signature& tiles, int side_by_side);
Launch depthwise(const GroupedConv& op, const Signature& tiles);

/// For a convolution that `has_strips_on_gpu`.
Launch depthwise_by_strips(const GroupedConv& op, const Signature& tiles);

/// Nothing, where the libraries have no kernel for the widened convolution.
Launch stem_conv(const Conv& op, const Signature& tiles, const WidenedStem& stem,
                 Libraries& libraries);

/// `libraries` must outlive the table and what it compiles.
inline KernelTable kernel_table(Libraries& libraries) {
  KernelTable table;
  add_attention(table, libraries);
  add_conv(table, libraries);
  add_grouped_conv(table, libraries);
  add_matmul(table, libraries);
  add_orthogonalize(table, libraries);
  add_thor(table, libraries);
  for (const auto add :
       {add_accumulate, add_batch_norm,  add_sum_rows,  add_channels,   add_normalize,
        add_dropout,    add_elementwise, add_gelu,      add_layer_norm, add_loss,
        add_mix,        add_gather,      add_map,       add_reduce,     add_uniform,
        add_pool,       add_max_pool,    add_rearrange, add_step_ops,   add_tokens})
    add(table);
  return table;
}

}  // namespace isotrain::cuda
