#pragma once

#include <cuda_runtime_api.h>

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): NVIDIA's names and types
enum ncclResult_t : int { ncclSuccess };
enum ncclDataType_t { ncclUint8, ncclUint64, ncclFloat32 };
enum ncclRedOp_t { ncclSum };

using ncclComm_t = struct CommunicatorHandle*;

struct ncclUniqueId {
  char internal[128];
};
struct ncclConfig_t {
  size_t size;
  int maxCTAs;
};
#define NCCL_CONFIG_INITIALIZER {sizeof(ncclConfig_t), 0}

extern "C" {
const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t communicator);
ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config);
ncclResult_t ncclCommAbort(ncclComm_t communicator);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream);
ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream);
ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t communicator, cudaStream_t stream);
ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t how, ncclComm_t communicator, cudaStream_t stream);
ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream);
}
// NOLINTEND(readability-identifier-naming, performance-enum-size)
