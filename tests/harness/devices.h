#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "backend/backend.h"

namespace isotrain {

/// Whose kernels a test runs. The stand-in brings a driver of its own, so where there is a GPU,
/// each of the two needs a process to itself, as ctest gives it.
/// `StandIn` and `Gpu` multiply with NVIDIA's libraries, in any precision.
enum class Kernels : uint8_t { Cpu, StandIn, Gpu, PortableStandIn, PortableGpu };

inline const auto kAllKernels = testing::Values(Kernels::Cpu, Kernels::StandIn, Kernels::Gpu);

/// For the names of tests.
std::string to_string(Kernels kernels);

/// Why a test on these kernels must be skipped; empty if it can run.
std::string why_absent(Kernels kernels);

std::string stand_in_plugin();

/// The stand-in of a build without CUDA has none.
bool has_cudnn(const Backend& backend);

std::unique_ptr<Backend> open_kernels(Kernels kernels);

}  // namespace isotrain
