#pragma once

#include <map>
#include <string>

#include "ir/op.h"

namespace isotrain {

/// By their descriptions.
using KernelSet = std::map<std::string, Kernel>;

/// The convolutions, linear layers and attention with which the job of these flags trains on a
/// grain of each size.
KernelSet gemm_kernels(const std::string& flags, std::initializer_list<int> grains);

}  // namespace isotrain
