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
  fork_and_join(stream, count - 1, [&](Sides sides) {
    for (int branch = 0; branch < count; ++branch)
      add(branch, branch == 0 ? stream : sides[branch - 1]->stream->handle());
  });
}

void Branches::run_beside(void* stream, const std::function<void(Stream&)>& add) {
  fork_and_join(stream, 1, [&](Sides sides) { add(*sides[0]->stream); });
}

void Branches::fork_and_join(void* stream, int count, const std::function<void(Sides)>& add) {
  std::vector<std::shared_ptr<Side>>& all = sides_[stream];
  while (count_of(all) < count) all.push_back(std::make_shared<Side>());
  const Sides sides = std::span(all).first(count);
  for (const auto& side : sides) side->order(stream, side->stream->handle());
  const auto join = [&] {
    for (const auto& side : sides) side->order(side->stream->handle(), stream);
  };
  try {
    add(sides);
  } catch (...) {
    join();  // or a capture could not end
    throw;
  }
  join();
}

}  // namespace isotrain::cuda
