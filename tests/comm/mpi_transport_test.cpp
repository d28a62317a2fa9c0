#include "comm/mpi_transport.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <numeric>

#include "comm/launcher.h"
#include "comm/local_transport.h"
#include "tests/harness/binaries.h"

namespace isotrain {
namespace {

class LongMessages : public Binaries {
 protected:
  /// Runs the current test again as MPI ranks, unless this is one of them.
  bool delegated_to(int ranks) const {
    if (launched_by_mpi()) return false;
    ::setenv("LSAN_OPTIONS", "detect_leaks=0", 1);  // Open MPI leaks
    EXPECT_TRUE(gives(fmt::format("{}iso-tests --gtest_filter=LongMessages.{}", mpirun(ranks),
                                  testing::UnitTest::GetInstance()->current_test_info()->name()),
                      0, {"1 test."}));
    return true;
  }
};

void finish(Transport& transport, const Payload& message) {
  const int rank = transport.local_ranks().begin;
  transport.start(rank, message);
  while (!transport.finished(rank, message.route.stream)) transport.idle();
}

constexpr int kRanks = 3;

/// One rank's side of a message, with content that differs from place to place and rank to rank.
class Side {
 public:
  Side(Action action, DType type, bool in_place, int rank) {
    for (size_t i = 0; i < memory_.size(); ++i)
      memory_[i] = static_cast<float>(i * 7 + rank * 1000);
    const std::span all = std::as_writable_bytes(std::span(memory_));
    const std::span input = all.first(all.size() / 2);
    const std::span output = in_place ? input : all.last(all.size() / 2);
    const auto own = [&](std::span<std::byte> whole) {
      return whole.subspan(rank * whole.size() / kRanks, whole.size() / kRanks);
    };
    message = {{action, StreamId::Collective},
               type,
               action == Action::AllGather ? own(input) : input,
               action == Action::ReduceScatter ? own(output) : output};
  }

  Payload message;

 private:
  std::vector<float> memory_ = std::vector<float>(2 * kRanks * 2 * 37);
};

void expect_as_in_one_process(Transport& mpi, Action action, DType type, bool in_place) {
  const auto local = open_local_transport(kRanks);
  local->connect({kRanks});
  std::vector<Side> expected;
  expected.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank)
    local->start(rank, expected.emplace_back(action, type, in_place, rank).message);

  const int rank = mpi.local_ranks().begin;
  const Side side(action, type, in_place, rank);
  finish(mpi, side.message);
  EXPECT_TRUE(std::ranges::equal(side.message.output, expected[rank].message.output))
      << "action " << static_cast<int>(action) << (in_place ? ", in place" : "");
}

void expect_gathered(Transport& mpi) {
  std::vector<std::string> texts{std::string(250, 0), "", std::string(333, 0)};
  for (std::string& text : texts)
    std::iota(text.begin(), text.end(), static_cast<char>(text.size()));
  const std::string& own = texts[mpi.local_ranks().begin];
  EXPECT_EQ(mpi.all_gather(own), texts);
  EXPECT_EQ(mpi.gather(own), mpi.is_root() ? texts : std::vector<std::string>());
}

TEST_F(LongMessages, OfEveryKindGiveTheSameHoweverTheyAreSplit) {
  if (delegated_to(kRanks)) return;
  const auto keeps_mpi_running = open_mpi_transport();
  for (const size_t longest_call_bytes : {size_t{8}, size_t{104}, kLongestMpiCallBytes}) {
    SCOPED_TRACE(longest_call_bytes);
    const auto mpi = open_mpi_transport(longest_call_bytes);
    mpi->connect({kRanks});
    expect_as_in_one_process(*mpi, Action::AllToAll, DType::F32, false);
    for (const bool in_place : {false, true}) {
      expect_as_in_one_process(*mpi, Action::AllGather, DType::F32, in_place);
      for (const DType type : {DType::F32, DType::I64}) {
        expect_as_in_one_process(*mpi, Action::AllReduce, type, in_place);
        expect_as_in_one_process(*mpi, Action::ReduceScatter, type, in_place);
      }
    }
    expect_gathered(*mpi);
  }
}

/// A long buffer that takes little memory, because all its windows but the last are the same one.
class FoldedBuffer {
 public:
  static constexpr size_t kWindowBytes = 4 << 20;

  explicit FoldedBuffer(size_t windows) {
    const size_t length = windows * kWindowBytes;
    constexpr int kAccess = PROT_READ | PROT_WRITE;
    void* start = ::mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const int file = ::memfd_create("windows", 0);
    if (start == MAP_FAILED || ::ftruncate(file, 2 * kWindowBytes) != 0) fail("cannot map memory");
    bytes = {static_cast<std::byte*>(start), length};
    for (size_t i = 0; i < windows; ++i) {
      if (::mmap(&bytes[i * kWindowBytes], kWindowBytes, kAccess,
                 MAP_SHARED | MAP_FIXED | MAP_POPULATE, file,
                 i + 1 == windows ? kWindowBytes : 0) == MAP_FAILED)
        fail("cannot map memory");
    }
    ::close(file);
  }
  FoldedBuffer(const FoldedBuffer&) = delete;
  FoldedBuffer& operator=(const FoldedBuffer&) = delete;
  ~FoldedBuffer() { ::munmap(bytes.data(), bytes.size()); }

  std::span<std::byte> bytes;
};

TEST_F(LongMessages, BeyondTwoToThe31ElementsArrive) {
  if (delegated_to(2)) return;
  const auto mpi = open_mpi_transport();
  mpi->connect({1, 1, 2});
  const FoldedBuffer buffer((sizeof(float) << 31) / FoldedBuffer::kWindowBytes + 1);
  const std::span first = buffer.bytes.first(FoldedBuffer::kWindowBytes);
  const std::span last = buffer.bytes.last(FoldedBuffer::kWindowBytes);
  if (mpi->is_root()) {
    std::ranges::fill(first, std::byte{1});
    std::ranges::fill(last, std::byte{2});
    finish(*mpi, {{Action::Send, StreamId::ActivationsOut, Axis::Pipeline, 1},
                  DType::F32,
                  buffer.bytes,
                  {}});
  } else {
    finish(*mpi, {{Action::Receive, StreamId::ActivationsIn, Axis::Pipeline, -1},
                  DType::F32,
                  {},
                  buffer.bytes});
  }
  EXPECT_EQ(std::ranges::count(first, std::byte{1}), std::ssize(first));
  EXPECT_EQ(std::ranges::count(last, std::byte{2}), std::ssize(last));
}

}  // namespace
}  // namespace isotrain
