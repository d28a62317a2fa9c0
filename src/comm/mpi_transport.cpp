#include "comm/mpi_transport.h"

#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <thread>

#include "comm/launcher.h"
#include "comm/local_transport.h"
#include "comm/mpi_ring.h"
#include "compiler/instruction.h"

namespace isotrain {
namespace {

// Errors are left to MPI's default handler, which ends all ranks.

/// For a shorter all-reduce, a tree's few hops count for more than its bytes.
constexpr size_t kShortestRingBytes = 16 << 10;

/// Over TCP, Open MPI sends up to 64 KiB unasked. A longer message first waits for the receiver's
/// reply, which may lie behind all that is going the other way.
constexpr size_t kEagerBytes = 60 << 10;

/// Data that is only moved travels as 32-bit words.
int words(size_t bytes) { return static_cast<int>(bytes / sizeof(uint32_t)); }

bool inside(std::span<std::byte> inner, std::span<std::byte> outer) {
  return inner.data() >= outer.data() && inner.data() < outer.data() + outer.size();
}

/// A message on its way through MPI, in as many calls as its length needs.
class MpiMessage {
 public:
  /// Starts it. No call covers more than `longest_call_bytes` of a buffer.
  /// Data that is only moved goes in pieces of at most `piece_bytes`.
  MpiMessage(const Payload& message, MPI_Comm group, size_t longest_call_bytes, size_t piece_bytes);
  MpiMessage(const MpiMessage&) = delete;
  MpiMessage& operator=(const MpiMessage&) = delete;
  ~MpiMessage() = default;

  /// Lets MPI go on. Ask until the answer is yes, and no more.
  bool finished();

 private:
  /// The same bytes of each member's part of the buffer.
  struct Piece {
    size_t first, bytes;
  };

  void send_or_receive(Piece piece);
  void exchange(Piece piece);
  void reduce_by_tree(Piece piece);

  MPI_Request* new_request() { return &requests_.emplace_back(); }

  Payload message_;
  MPI_Comm group_;
  int members_ = 1;
  int own_index_ = 0;
  size_t part_bytes_ = 0;
  std::optional<MpiRing> ring_;
  std::vector<MPI_Request> requests_;
  size_t ended_ = 0;  ///< of those
};

MpiMessage::MpiMessage(const Payload& message, MPI_Comm group, size_t longest_call_bytes,
                       size_t piece_bytes)
    : message_(message), group_(group) {
  MPI_Comm_size(group, &members_);
  MPI_Comm_rank(group, &own_index_);
  const Route& route = message.route;
  if (route.reduces() && members_ > 1 &&
      (route.action == Action::ReduceScatter || message.input.size() >= kShortestRingBytes)) {
    ring_.emplace(message, group, longest_call_bytes);
    return;
  }
  const size_t parts = route.collective() && route.action != Action::AllReduce ? members_ : 1;
  part_bytes_ = std::max(message.input.size(), message.output.size()) / parts;
  const size_t longest =
      std::max<size_t>(std::min(longest_call_bytes, piece_bytes) / sizeof(uint64_t), 1) *
      sizeof(uint64_t);
  // MPI matches the calls of a group, and those between two ranks, in their order.
  for (size_t first = 0; first < part_bytes_; first += longest) {
    const Piece piece{first, std::min(longest, part_bytes_ - first)};
    if (route.reduces()) {
      reduce_by_tree(piece);
    } else if (route.collective()) {
      exchange(piece);
    } else {
      send_or_receive(piece);
    }
  }
}

void MpiMessage::send_or_receive(Piece piece) {
  const Route& route = message_.route;
  if (route.action == Action::Send) {
    MPI_Isend(&message_.input[piece.first], words(piece.bytes), MPI_UINT32_T,
              own_index_ + route.hop, route.channel(), group_, new_request());
  } else {
    MPI_Irecv(&message_.output[piece.first], words(piece.bytes), MPI_UINT32_T,
              own_index_ + route.hop, route.channel(), group_, new_request());
  }
}

/// Each member sends straight to each other, starting with the next.
void MpiMessage::exchange(Piece piece) {
  const bool gathers = message_.route.action == Action::AllGather;
  const int first = gathers && inside(message_.input, message_.output) ? 1 : 0;
  const int tag = collective_tag(message_.route.stream);
  for (int i = first; i < members_; ++i) {
    const int to = (own_index_ + i) % members_;
    MPI_Isend(&message_.input[(gathers ? 0 : to * part_bytes_) + piece.first], words(piece.bytes),
              MPI_UINT32_T, to, tag, group_, new_request());
  }
  for (int i = first; i < members_; ++i) {
    const int from = (own_index_ + members_ - i) % members_;
    MPI_Irecv(&message_.output[from * part_bytes_ + piece.first], words(piece.bytes), MPI_UINT32_T,
              from, tag, group_, new_request());
  }
}

void MpiMessage::reduce_by_tree(Piece piece) {
  // Unsigned, because digests wrap around.
  MPI_Datatype type = message_.type == DType::F32 ? MPI_FLOAT : MPI_UINT64_T;
  MPI_Iallreduce(
      inside(message_.output, message_.input) ? MPI_IN_PLACE : &message_.input[piece.first],
      &message_.output[piece.first], static_cast<int>(piece.bytes / bytes_of(message_.type)), type,
      MPI_SUM, group_, new_request());
}

bool MpiMessage::finished() {
  if (ring_) return ring_->finished();
  for (int done = 0; ended_ < requests_.size(); ++ended_) {
    MPI_Test(&requests_[ended_], &done, MPI_STATUS_IGNORE);
    if (done == 0) return false;
  }
  return true;
}

/// Not every MPI has this query, so it is looked up when the program runs.
bool is_cuda_aware() {
  void* query = ::dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
  return query != nullptr && reinterpret_cast<int (*)()>(query)() != 0;
}

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(size_t longest_call_bytes) : longest_call_bytes_(longest_call_bytes) {
    int running = 0;
    MPI_Initialized(&running);
    owns_mpi_ = running == 0;
    // The watchdog's thread aborts while this one may be inside MPI.
    if (owns_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &thread_level_);
    MPI_Query_thread(&thread_level_);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
    groups_.fill(MPI_COMM_WORLD);
    cuda_aware_ = is_cuda_aware();
    piece_bytes_ = !cuda_aware_ && spans_hosts() ? kEagerBytes : longest_call_bytes;
  }

  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;

  ~MpiTransport() override {
    const Watchdog::Wait wait = wait_for_all("at the end of the run");
    for (std::optional<MpiMessage>& message : in_flight_) message.reset();
    for (MPI_Comm& group : groups_) {
      if (group != MPI_COMM_WORLD) MPI_Comm_free(&group);
    }
    if (!owns_mpi_) return;
    // mpirun ends all ranks when one exits with an error, so none may leave before all have
    // printed. One that is still at a call of a session hears from here that it is alone.
    const std::string end = "the end of the program";
    while (std::ranges::count(collect(end, true), end) < ranks_) continue;
    MPI_Finalize();
  }

  int ranks() const override { return ranks_; }
  Range local_ranks() const override { return {rank_, rank_ + 1}; }

  void connect(const Mesh& mesh) override {
    const Watchdog::Wait wait = wait_for_all("to form their groups");
    for (const Axis axis :
         {Axis::Data, Axis::Tensor, Axis::Pipeline, Axis::InGroup, Axis::AcrossGroups}) {
      if (axis >= Axis::InGroup && mesh.shard_group == 0) break;
      MPI_Comm_split(MPI_COMM_WORLD, mesh.first_in_group(rank_, axis), rank_, &groups_[axis]);
    }
  }

  /// Reductions add on the host.
  bool reaches_device(const Route& route) const override { return cuda_aware_ && !route.reduces(); }

  void start(int /*rank*/, const Payload& message) override {
    in_flight_[message.route.stream].emplace(message, groups_[message.route.axis],
                                             longest_call_bytes_, piece_bytes_);
  }

  bool finished(int /*rank*/, StreamId stream) override {
    std::optional<MpiMessage>& message = in_flight_[stream];
    if (message && message->finished()) message.reset();
    return !message;
  }

  /// With more ranks than cores, the one that this rank waits for needs the core.
  void idle() override { std::this_thread::yield(); }

  std::vector<std::string> all_gather(const std::string& own) override {
    return collect(own, true);
  }
  std::vector<std::string> gather(const std::string& own) override { return collect(own, false); }

  /// A thread that may not call MPI leaves it to the launcher to end the others.
  void abort(int exit_status) override {
    int is_main = 0;
    MPI_Is_thread_main(&is_main);
    if (is_main == 0 && thread_level_ < MPI_THREAD_MULTIPLE) std::_Exit(exit_status);
    MPI_Abort(MPI_COMM_WORLD, exit_status);
  }

 private:
  Watchdog::Wait wait_for_all(const char* when) {
    return {watchdog(), [when] { return std::string("for all other ranks, ") + when; }};
  }

  bool spans_hosts() const {
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int here = 0;
    MPI_Comm_size(host, &here);
    MPI_Comm_free(&host);
    return here < ranks_;
  }

  std::vector<std::string> collect(const std::string& own, bool everywhere) {
    const Watchdog::Wait wait = wait_for_all("outside the steps");
    const uint64_t length = own.size();
    std::vector<uint64_t> starts(ranks_ + 1);
    MPI_Allgather(&length, 1, MPI_UINT64_T, &starts[1], 1, MPI_UINT64_T, MPI_COMM_WORLD);
    std::partial_sum(starts.begin(), starts.end(), starts.begin());

    const bool receives = everywhere || is_root();
    std::string all(receives ? starts.back() : 0, '\0');
    // Each call fills one window of the whole.
    for (uint64_t first = 0; first < starts.back(); first += longest_call_bytes_) {
      const auto in_window = [&](uint64_t place) {
        return static_cast<int>(std::clamp(place, first, first + longest_call_bytes_) - first);
      };
      std::vector<int> places(ranks_);
      std::vector<int> counts(ranks_);
      for (int i = 0; i < ranks_; ++i) {
        places[i] = in_window(starts[i]);
        counts[i] = in_window(starts[i + 1]) - places[i];
      }
      const char* from = &own[std::clamp(first, starts[rank_], starts[rank_ + 1]) - starts[rank_]];
      char* to = receives ? &all[first] : nullptr;
      if (everywhere) {
        MPI_Allgatherv(from, counts[rank_], MPI_BYTE, to, counts.data(), places.data(), MPI_BYTE,
                       MPI_COMM_WORLD);
      } else {
        MPI_Gatherv(from, counts[rank_], MPI_BYTE, to, counts.data(), places.data(), MPI_BYTE, 0,
                    MPI_COMM_WORLD);
      }
    }
    std::vector<std::string> pieces;
    for (int i = 0; receives && i < ranks_; ++i)
      pieces.push_back(all.substr(starts[i], starts[i + 1] - starts[i]));
    return pieces;
  }

  size_t longest_call_bytes_;
  size_t piece_bytes_ = 0;
  bool owns_mpi_ = false;
  bool cuda_aware_ = false;
  int thread_level_ = MPI_THREAD_SINGLE;
  int rank_ = 0;
  int ranks_ = 1;
  ArrayOver<Axis, kAxes, MPI_Comm> groups_{};
  ByStream<std::optional<MpiMessage>> in_flight_{};
};

}  // namespace

std::unique_ptr<Transport> open_mpi_transport(size_t longest_call_bytes) {
  return std::make_unique<MpiTransport>(longest_call_bytes);
}

std::unique_ptr<Transport> open_launched_transport() {
  return launched_by_mpi() ? open_mpi_transport() : open_local_transport(1);
}

}  // namespace isotrain
