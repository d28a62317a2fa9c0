// A stand-in that lets everything pass shows nothing. These break its rules one by one.

#include "tests/stand_in/rules.h"

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <nccl.h>
#include <unistd.h>

#include "backend/cuda/cublaslt.h"
#include "tests/stand_in/launch.h"

namespace isotrain {
namespace {

constexpr size_t kBytes = 1 << 20;

class StandInDeathTest : public testing::Test {
 protected:
  StandInDeathTest() {
    cudaMalloc(reinterpret_cast<void**>(&device_), kBytes);
    cudaMallocHost(reinterpret_cast<void**>(&pinned_), kBytes);
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&other_, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event_, cudaEventDefault);
  }

  void capture(cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed) const {
    cudaStreamBeginCapture(stream_, mode);
  }
  void copy(void* to, const void* from, size_t bytes = 8) const {
    cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_);
  }

  /// Of 8 x 8 x 8 in fp32, with 4096 bytes of workspace.
  void multiply(const char* a, char* workspace) const {
    const cuda::Matrix matrix{DType::F32, 8};
    cuda::GemmShape shape{8, 8, 8, matrix, matrix, matrix};
    shape.workspace_bytes = 4096;
    cuda::EngineRequest choice;
    cuda::Trials trials(false);
    cuda::CublasLt(trials).product(shape, false, choice)(a, device_, nullptr, device_ + 256,
                                                         workspace, stream_);
  }

  static ncclComm_t join(ncclUniqueId id, int ranks, int rank) {
    ncclComm_t communicator = nullptr;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclCommInitRankConfig(&communicator, ranks, id, rank, &config);
    return communicator;
  }

  /// Runs `work(communicator, rank)` here and in a child, on devices that are `apart` in number.
  void on_two_ranks(const std::function<void(ncclComm_t, int)>& work, int apart = 1) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    const int rank = ::fork() == 0 ? 1 : 0;
    ::alarm(20);
    cudaSetDevice(rank * apart);
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    work(join(id, 2, rank), rank);
    cudaStreamSynchronize(stream_);
    ::_exit(0);
  }

  char* device_ = nullptr;
  char* pinned_ = nullptr;
  std::array<char, 8> pageable_{};
  cudaStream_t stream_ = nullptr, other_ = nullptr;
  cudaEvent_t event_ = nullptr;
};

TEST_F(StandInDeathTest, RunsNothingUntilTheHostWaitsAndCountsLaunches) {
  const stand_in::Counts before = stand_in::counts();
  cudaMemsetAsync(device_, 7, 8, stream_);
  copy(pinned_, device_);
  EXPECT_EQ(cudaStreamQuery(stream_), cudaErrorNotReady);
  EXPECT_EQ(cudaGetLastError(), cudaErrorNotReady);
  EXPECT_NE(pinned_[0], 7);
  cudaStreamSynchronize(stream_);
  EXPECT_EQ(pinned_[0], 7);
  EXPECT_EQ(stand_in::counts().kernel_launches - before.kernel_launches, 1);
  EXPECT_EQ(stand_in::counts().copies - before.copies, 1);
}

TEST_F(StandInDeathTest, ShowsAMissingEventWhicheverStreamIsAwaited) {
  for (const bool waits : {true, false}) {
    for (cudaStream_t awaited : {stream_, other_}) {
      int stale = 0;
      for (int round = 0; round < 50; ++round) {
        cudaMemsetAsync(device_, round, 8, other_);
        cudaEventRecord(event_, other_);
        if (waits) cudaStreamWaitEvent(stream_, event_, 0);
        copy(pinned_, device_);
        for (cudaStream_t each : {awaited, stream_, other_}) cudaStreamSynchronize(each);
        stale += pinned_[0] == round ? 0 : 1;
      }
      EXPECT_EQ(stale == 0, waits);
    }
  }
}

TEST_F(StandInDeathTest, KnowsTheKindsOfMemory) {
  EXPECT_DEATH(static_cast<void>(*static_cast<volatile char*>(device_)), "");
  EXPECT_DEATH(cudaFree(pinned_), "by the counterpart");
  EXPECT_DEATH(cudaMemsetAsync(pinned_, 0, 8, stream_), "not in device memory");
  EXPECT_DEATH(copy(device_ + 8, pinned_, kBytes), "past the end");
  EXPECT_DEATH(copy(device_ + 4, device_), "do not overlap");
}

TEST_F(StandInDeathTest, EnforcesTheRulesOfCapture) {
  void* memory = nullptr;
  EXPECT_DEATH((capture(), capture()), "do not nest");
  EXPECT_DEATH((capture(), cudaStreamSynchronize(stream_)), "is capturing");
  EXPECT_DEATH((capture(), cudaStreamQuery(stream_)), "is capturing");
  EXPECT_DEATH((capture(), copy(device_, pageable_.data())), "pageable");
  EXPECT_DEATH((capture(cudaStreamCaptureModeGlobal), cudaMalloc(&memory, 8)), "relaxed");
  EXPECT_DEATH(
      (cudaEventRecord(event_, other_), capture(), cudaStreamWaitEvent(stream_, event_, 0)),
      "outside");
  EXPECT_DEATH((capture(), cudaEventRecord(event_, stream_), cudaEventSynchronize(event_)),
               "never happens");
  EXPECT_DEATH(cudaEventRecordWithFlags(event_, stream_, cudaEventRecordExternal), "is capturing");
}

TEST_F(StandInDeathTest, EnforcesTheRulesOfStreamsEventsAndGrids) {
  float time = 0;
  EXPECT_DEATH(cudaMemsetAsync(device_, 0, 8, nullptr), "a stream is null");
  EXPECT_DEATH((cudaStreamDestroy(stream_), copy(pinned_, device_)), "destroyed");
  EXPECT_DEATH((cudaSetDevice(1), copy(pinned_, device_)), "the thread's device");
  EXPECT_DEATH(cudaStreamWaitEvent(stream_, event_, 0), "before it has been recorded");
  EXPECT_DEATH((cudaEventRecord(event_, stream_), cudaEventElapsedTime(&time, event_, event_)),
               "after it has happened");
  const auto calls_cuda = [](void* memory) { cudaFree(memory); };
  EXPECT_DEATH((cudaLaunchHostFunc(stream_, calls_cuda, device_), cudaStreamSynchronize(stream_)),
               "host function");
  EXPECT_DEATH(stand_in::launch_grid(stream_, {}, {{1, 65536}, 32}, nullptr), "CUDA refuses");
  EXPECT_DEATH(stand_in::launch_grid(stream_, {}, {1, 32, 49 << 10}, nullptr), "CUDA refuses");
}

TEST_F(StandInDeathTest, HoldsTheThreadsOfAWarpToTheSameExchanges) {
  const auto in_a_warp = [](const std::function<void(unsigned)>& kernel) {
    stand_in::run_grid({1, 32}, [&] { kernel(stand_in::position().thread.x); });
  };
  using stand_in::exchange_in_warp;
  in_a_warp([](unsigned lane) {
    for (const int distance : {16, 1, 5})
      EXPECT_EQ(exchange_in_warp(lane, distance), lane ^ distance);
  });
  const auto below = [](unsigned lanes) {
    return [=](unsigned lane) { lane < lanes ? exchange_in_warp(0, 1) : 0; };
  };
  EXPECT_DEATH(in_a_warp(below(1)), "wait for others that have ended");
  EXPECT_DEATH(in_a_warp(below(2)), "only some threads of a warp");
  EXPECT_DEATH(in_a_warp([](unsigned lane) { exchange_in_warp(0, lane == 0 ? 2 : 1); }),
               "different exchanges");
}

TEST_F(StandInDeathTest, HoldsAProductToWhatItWasPromised) {
  multiply(device_, device_ + 4096);
  EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_DEATH(multiply(device_ + 16, device_ + 4096), "A of a product is not aligned to 256");
  EXPECT_DEATH(multiply(pinned_, device_ + 4096), "A of a product is not in device memory");
  EXPECT_DEATH(multiply(device_, device_ + kBytes - 256), "past the end");
  EXPECT_DEATH(multiply(device_, device_ + 256), "overlaps no operand");
}

TEST_F(StandInDeathTest, EnforcesTheRulesOfNccl) {
  const auto sum = [&](ncclComm_t communicator, size_t count, int shift = 0) {
    ncclAllReduce(device_, device_ + shift, count, ncclUint64, ncclSum, communicator, stream_);
  };
  const auto swap = [&](ncclComm_t communicator, int rank) {
    ncclSend(device_, 8, ncclUint8, 1 - rank, communicator, stream_);
    ncclRecv(device_ + 8, 8, ncclUint8, 1 - rank, communicator, stream_);
  };
  const auto grouped = [&](ncclComm_t communicator, int rank) {
    ncclGroupStart();
    swap(communicator, rank);
    ncclGroupEnd();
  };
  const auto gather_or_sum = [&](ncclComm_t communicator, int rank) {
    if (rank == 0) return sum(communicator, 1);
    ncclAllGather(device_ + 8, device_, 1, ncclUint64, communicator, stream_);
  };
  const auto unrehearsed = [&](ncclComm_t communicator, int rank) {
    grouped(communicator, rank);
    sum(communicator, 1);
  };
  EXPECT_EXIT(on_two_ranks(grouped), testing::ExitedWithCode(0), "");
  EXPECT_DEATH(on_two_ranks(grouped, 0), "share a GPU");
  EXPECT_DEATH(on_two_ranks(swap), "must advance together");
  EXPECT_DEATH(on_two_ranks(gather_or_sum), "in one order");
  EXPECT_DEATH(on_two_ranks([&](ncclComm_t each, int rank) { sum(each, 1 + rank); }), "counts");
  EXPECT_DEATH(on_two_ranks([&](ncclComm_t each, int /*rank*/) { sum(each, 2, 8); }), "in place");
  EXPECT_DEATH(on_two_ranks(unrehearsed), "first use");
}

}  // namespace
}  // namespace isotrain
