// A libcuda.so.1 for cuDNN, which loads a fused kernel as soon as NVRTC has compiled it. It accepts
// the code and runs nothing. STAND_IN_FAULT=cuLibraryLoadData:2 makes it a GPU without memory.

#include <cstdlib>
#include <cstring>

namespace {

constexpr int kOnlyAStub = 34;  ///< CUDA_ERROR_STUB_LIBRARY

int hand_out(void** handle) {
  static char object = 0;
  *handle = &object;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the driver's names
extern "C" {

int cuGetErrorString(int /*error*/, const char** text) {
  *text = "a fault of the stand-in";
  return 0;
}

int cuLibraryLoadData(void** library) {
  const char* fault = std::getenv("STAND_IN_FAULT");
  return fault != nullptr && std::strcmp(fault, "cuLibraryLoadData:2") == 0 ? 2 : hand_out(library);
}
int cuLibraryGetKernel(void** kernel) { return hand_out(kernel); }
int cuKernelGetFunction(void** function) { return hand_out(function); }
int cuLibraryUnload() { return 0; }
int cuKernelSetAttribute() { return 0; }
int cuFuncSetAttribute() { return 0; }
int cuGetErrorName(int /*error*/, const char** name) { return cuGetErrorString(0, name); }

// cuDNN requires these to be there.
int cuCtxGetCurrent() { return kOnlyAStub; }
int cuCtxGetLimit() { return kOnlyAStub; }
int cuCtxPopCurrent() { return kOnlyAStub; }
int cuCtxPushCurrent() { return kOnlyAStub; }
int cuDeviceGet() { return kOnlyAStub; }
int cuDeviceGetCount() { return kOnlyAStub; }
int cuDriverGetVersion() { return kOnlyAStub; }
int cuKernelGetAttribute() { return kOnlyAStub; }
int cuLaunchCooperativeKernel() { return kOnlyAStub; }
int cuLaunchKernel() { return kOnlyAStub; }
int cuLaunchKernelEx() { return kOnlyAStub; }
int cuLibraryLoadFromFile() { return kOnlyAStub; }
int cuLinkAddData() { return kOnlyAStub; }
int cuLinkComplete() { return kOnlyAStub; }
int cuLinkCreate() { return kOnlyAStub; }
int cuLinkDestroy() { return kOnlyAStub; }
int cuOccupancyMaxPotentialClusterSize() { return kOnlyAStub; }
int cuStreamGetCtx() { return kOnlyAStub; }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
