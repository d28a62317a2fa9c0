// NCCL between the processes of one machine. An operation ends only when every peer has begun its
// counterpart, so no buffering hides a wrong order.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <set>
#include <span>
#include <utility>

#include "tests/stand_in/memory.h"
#include "tests/stand_in/rules.h"
#include "tests/stand_in/streams.h"
#include "tests/stand_in/wire.h"

namespace isotrain::stand_in {

namespace {

enum class Kind : std::uint8_t { PointToPoint, AllReduce, ReduceScatter, AllGather };

/// What two ranks tell each other before the bytes of an operation.
struct Header {
  int kind, type, device, unused;
  size_t sent, expected;
};

/// An operation's traffic with one peer, which may be the rank itself.
struct Leg {
  std::span<const char> input = {};
  std::span<char> output = {};  ///< of a reduction, what all legs add up to
  std::string outgoing = {}, incoming = {};
  size_t written = 0, read = 0;
};

struct Communicator {
  static constexpr const char* kName = "a communicator";

  int ranks = 0, rank = 0, device = 0;
  std::shared_ptr<Wires> wires = {};
  long issued = 0, ended = 0;
  /// Each kind of collective has its kernel, and each link its connection, from the first use.
  std::set<std::tuple<Kind, int, int>> first_uses = {};
};

class Operation {
 public:
  Operation(ncclComm_t communicator, cudaStream_t stream, Kind kind, ncclDataType_t type)
      : communicator_(Handles<Communicator>::share(communicator)),
        stream_(stream),
        kind_(kind),
        type_(type) {}

  Communicator& communicator() const { return *communicator_; }
  cudaStream_t stream() const { return stream_; }

  Leg& leg(int peer) {
    require(peer >= 0 && peer < communicator_->ranks, "a peer is a rank of the communicator");
    return legs_[peer];
  }

  /// A communicator's operations run in the order of their calls, whatever their streams.
  void enqueue() && {
    require(!Handles<Stream>::get(stream_).capture, "the stand-in captures no message");
    for (const auto& [peer, leg] : legs_) {
      const bool is_link = kind_ == Kind::PointToPoint;
      const auto use =
          communicator_->first_uses.emplace(kind_, is_link ? 0 : type_, is_link ? peer : 0);
      if (use.second) require_no_message_waits();
    }
    ticket_ = communicator_->issued++;
    ++counts().messages;
    const auto own = std::make_shared<Operation>(std::move(*this));
    submit(own->stream_, [own](Stream& stream, bool /*in_graph*/) {
      stream.add({[own] { return own->attempt(); }, Task::Kind::Message});
    });
  }

 private:
  bool attempt() {
    if (communicator_->ended != ticket_) return false;
    bool ended = true;
    for (auto& [peer, leg] : legs_) ended = advance(peer, leg) && ended;
    if (!ended) return false;
    deliver();
    ++communicator_->ended;
    return true;
  }

  bool advance(int peer, Leg& leg) const {
    const Header own{static_cast<int>(kind_), type_, communicator_->device, 0, leg.input.size(),
                     leg.output.size()};
    if (leg.outgoing.empty()) {
      leg.outgoing.assign(reinterpret_cast<const char*>(&own), sizeof(own));
      leg.outgoing.append(leg.input.begin(), leg.input.end());
      leg.incoming.resize(sizeof(Header) + leg.output.size());
    }
    if (peer == communicator_->rank) {
      require(own.sent == own.expected, "a send to the rank itself has its receive in one group");
      leg.incoming = leg.outgoing;
      return true;
    }
    communicator_->wires->write(peer, leg.outgoing, leg.written);
    communicator_->wires->read(peer, leg.incoming.data(), leg.incoming.size(), leg.read);
    if (leg.read < sizeof(Header)) return false;
    Header other{};
    std::memcpy(&other, leg.incoming.data(), sizeof(other));
    require(other.device != own.device, "no two ranks of a communicator share a GPU");
    require(other.kind == own.kind && other.type == own.type && other.sent == own.expected &&
                other.expected == own.sent,
            "all ranks call a communicator's operations in one order, with the same types and "
            "counts, and group the sends and receives that must advance together");
    return leg.written == leg.outgoing.size() && leg.read == leg.incoming.size();
  }

  template <class T>
  static void add(const char* terms, std::span<char> sums) {
    for (size_t i = 0; i < sums.size(); i += sizeof(T)) {
      std::array<T, 2> pair{};
      std::memcpy(pair.data(), &sums[i], sizeof(T));
      std::memcpy(&pair[1], terms + i, sizeof(T));
      pair[0] += pair[1];
      std::memcpy(&sums[i], pair.data(), sizeof(T));
    }
  }

  void deliver() const {
    const bool reduces = kind_ == Kind::AllReduce || kind_ == Kind::ReduceScatter;
    for (const auto& [peer, leg] : legs_) {
      const char* bytes = leg.incoming.data() + sizeof(Header);
      if (!reduces || peer == 0) {
        std::copy_n(bytes, leg.output.size(), leg.output.begin());
      } else {
        type_ == ncclFloat32 ? add<float>(bytes, leg.output) : add<uint64_t>(bytes, leg.output);
      }
    }
  }

  std::shared_ptr<Communicator> communicator_;
  cudaStream_t stream_;
  Kind kind_;
  ncclDataType_t type_;
  std::map<int, Leg> legs_;
  long ticket_ = 0;
};

struct OpenGroup {
  int depth = 0;
  std::optional<Operation> operation;
};

OpenGroup& group() {
  thread_local OpenGroup open;
  return open;
}

template <class Work>
ncclResult_t nccl_call(const char* name, Work work) {
  if (const auto fault = injected_fault(name)) return static_cast<ncclResult_t>(*fault);
  work();
  return ncclSuccess;
}

/// NCCL reads its settings once, at the first call.
void read_settings() {
  require(setting("NCCL_LAUNCH_ORDER_IMPLICIT", 0) == 0,
          "with NCCL_LAUNCH_ORDER_IMPLICIT, all ranks must call all communicators in one order");
}

size_t size_of(ncclDataType_t type) {
  require(type == ncclUint8 || type == ncclFloat32 || type == ncclUint64,
          "the stand-in knows the type");
  if (type == ncclUint8) return 1;
  return type == ncclFloat32 ? 4 : 8;
}

void point_to_point(ncclComm_t communicator, cudaStream_t stream, int peer, ncclDataType_t type,
                    std::span<const char> input, std::span<char> output) {
  require_on_device(input.data(), input.size(), size_of(type), "the buffer of a send");
  require_on_device(output.data(), output.size(), size_of(type), "the buffer of a receive");
  std::optional<Operation>& open = group().operation;
  if (!open) open.emplace(communicator, stream, Kind::PointToPoint, type);
  require(&open->communicator() == &Handles<Communicator>::get(communicator) &&
              open->stream() == stream,
          "in the stand-in, a group has one communicator and one stream");
  Leg& leg = open->leg(peer);
  require((input.empty() || leg.input.empty()) && (output.empty() || leg.output.empty()),
          "in the stand-in, a group has one send and one receive for each peer");
  if (!input.empty()) leg.input = input;
  if (!output.empty()) leg.output = output;
  if (group().depth > 0) return;
  std::move(*open).enqueue();
  open.reset();
}

/// `count` is that of one rank's part.
void collective(Kind kind, const void* from, void* to, size_t count, ncclDataType_t type,
                ncclComm_t handle, cudaStream_t stream) {
  require(group().depth == 0, "the stand-in groups no collective");
  Operation operation(handle, stream, kind, type);
  const Communicator& communicator = operation.communicator();
  const size_t part = count * size_of(type);
  const size_t input_step = kind == Kind::ReduceScatter ? part : 0;
  const size_t output_step = kind == Kind::AllGather ? part : 0;
  const size_t input_bytes = part + (communicator.ranks - 1) * input_step;
  const size_t output_bytes = part + (communicator.ranks - 1) * output_step;
  const auto* const input = static_cast<const char*>(from);
  auto* const output = static_cast<char*>(to);
  require_on_device(input, input_bytes, size_of(type), "the input of a collective");
  require_on_device(output, output_bytes, size_of(type), "the output of a collective");
  require(!overlap(input, input_bytes, output, output_bytes) ||
              input + communicator.rank * input_step == output + communicator.rank * output_step,
          "the buffers of a collective are apart, or in place at the rank's own part");
  for (int peer = 0; peer < communicator.ranks; ++peer)
    operation.leg(peer) = {{input + peer * input_step, part}, {output + peer * output_step, part}};
  std::move(operation).enqueue();
}

void reduction(Kind kind, const void* from, void* to, size_t count, ncclDataType_t type,
               ncclRedOp_t how, ncclComm_t communicator, cudaStream_t stream) {
  require(how == ncclSum && type != ncclUint8, "the stand-in adds fp32 or 64-bit integers");
  collective(kind, from, to, count, type, communicator, stream);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "a fault of the stand-in"; }
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return "no more is known"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  read_settings();
  return nccl_call(__func__, [&] {
    *id = {};
    fmt::format("isotrain-stand-in/{}/{}", ::getpid(), std::random_device()())
        .copy(id->internal, sizeof(id->internal) - 1);
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  read_settings();
  require(config->size == sizeof(*config), "a configuration starts as NCCL_CONFIG_INITIALIZER");
  require(rank >= 0 && rank < ranks, "a rank is below the communicator's size");
  return nccl_call(__func__, [&] {
    Handles<Communicator>::create(
        communicator,
        {ranks, rank, current_device(), std::make_shared<Wires>(id.internal, ranks, rank)});
  });
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  return nccl_call(__func__, [&] { Handles<Communicator>::destroy(communicator); });
}

ncclResult_t ncclGroupStart() {
  return nccl_call(__func__, [] { ++group().depth; });
}

ncclResult_t ncclGroupEnd() {
  require(group().depth > 0, "only a group that has started can end");
  return nccl_call(__func__, [] {
    std::optional<Operation>& open = group().operation;
    if (--group().depth > 0 || !open) return;
    std::move(*open).enqueue();
    open.reset();
  });
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    point_to_point(communicator, stream, peer, type,
                   {static_cast<const char*>(from), count * size_of(type)}, {});
  });
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    point_to_point(communicator, stream, peer, type, {},
                   {static_cast<char*>(to), count * size_of(type)});
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t communicator, cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    reduction(Kind::AllReduce, from, to, count, type, how, communicator, stream);
  });
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t how, ncclComm_t communicator, cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    reduction(Kind::ReduceScatter, from, to, count, type, how, communicator, stream);
  });
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return nccl_call(
      __func__, [&] { collective(Kind::AllGather, from, to, count, type, communicator, stream); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace isotrain::stand_in
