// The frontend refers to these for its autotuning and its logs. The backend must reach neither:
// it never chooses by timing.

#include <cuda_runtime_api.h>

#include "tests/stand_in/rules.h"

namespace {

[[noreturn]] void unused(const char* call) {
  isotrain::stand_in::broken(fmt::format("the backend has no use for {}", call));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaDeviceSynchronize() { unused(__func__); }
cudaError_t cudaEventCreate(cudaEvent_t* /*event*/) { unused(__func__); }
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* /*attributes*/,
                                     const void* /*address*/) {
  unused(__func__);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
