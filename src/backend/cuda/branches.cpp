#include "backend/cuda/branches.h"

#include "backend/cuda/check.h"
#include "backend/cuda/owned.h"
#include "backend/cuda/stream.h"

namespace isotrain::cuda {

struct Branches::Side {
  Side() {
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    event = {made, cudaEventDestroy};
  }

  void order(void* earlier, void* later) const {
    check(cudaEventRecord(event.get(), static_cast<cudaStream_t>(earlier)), "cudaEventRecord");
    check(cudaStreamWaitEvent(static_cast<cudaStream_t>(later), event.get(), 0),
          "cudaStreamWaitEvent");
  }

  std::unique_ptr<Stream> stream = open_stream();
  Owned<cudaEvent_t> event;
};

void Branches::run(void* stream, int count, const std::function<void(int, void*)>& add) {
  if (!parallel_) {
    for (int branch = 0; branch < count; ++branch) add(branch, stream);
    return;
  }
  std::vector<std::shared_ptr<Side>>& all = sides_[stream];
  while (count_of(all) < count - 1) all.push_back(std::make_shared<Side>());
  const std::span sides = std::span(all).first(count - 1);
  for (const auto& side : sides) side->order(stream, side->stream->handle());
  const auto join = [&] {
    for (const auto& side : sides) side->order(side->stream->handle(), stream);
  };
  try {
    for (int branch = 0; branch < count; ++branch)
      add(branch, branch == 0 ? stream : sides[branch - 1]->stream->handle());
  } catch (...) {
    join();  // or a capture could not end
    throw;
  }
  join();
}

}  // namespace isotrain::cuda
