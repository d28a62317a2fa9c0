// Takes the place of cudnn_graphs.cpp in a build without CUDA, which has no cuDNN to plan with.

#include "backend/cuda/cudnn_graphs.h"

namespace isotrain::cuda {

namespace {

Launch none(EngineRequest& choice, int architecture) {
  choice.fall_back("this stand-in was built without cuDNN, which would plan for sm_" +
                   std::to_string(10 * architecture));
  return {};
}

}  // namespace

Cudnn::Cudnn(int architecture, Trials& trials) : architecture_(architecture), trials_(trials) {
  static_cast<void>(trials_);  // there is no engine to try
}

int64_t Cudnn::version() { return 0; }
int64_t Cudnn::nvrtc_version() { return 0; }

Launch Cudnn::convolution(const Op& /*whole*/, const Conv& /*op*/, const Signature& /*tiles*/,
                          EngineRequest& choice) const {
  return none(choice, architecture_);
}

Launch Cudnn::attention(const Attention& op, const Signature& tiles, EngineRequest& choice) const {
  return is_16_bit(op.qkv(tiles).type) && op.extras.dropout == 0 ? none(choice, architecture_)
                                                                 : Launch();
}

}  // namespace isotrain::cuda
