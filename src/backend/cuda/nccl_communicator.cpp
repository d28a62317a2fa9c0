#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "backend/communicator.h"
#include "backend/cuda/check.h"
#include "backend/cuda/owned.h"
#include "backend/cuda/stream.h"
#include "base/errors.h"
#include "compiler/groups.h"
#include "compiler/instruction_cursor.h"

namespace isotrain {

namespace {

constexpr int kBlocksPerLink = 4;

void check_nccl(ncclResult_t status, const char* what) {
  if (status != ncclSuccess)
    fail("NCCL failed in {}: {} ({}); --transport mpi does without it", what,
         ncclGetErrorString(status), ncclGetLastError(nullptr));
}

/// NCCL reads these at its first call.
void configure_nccl() {
  // To connect blocks the host until the peer calls too, which must not happen within a step.
  ::setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  // To enlarge the threads' stacks waits for an idle device, and a waiting receive keeps it busy.
  ::setenv("NCCL_SET_STACK_SIZE", "1", 0);
  // That would chain all communicators in the order of the host's calls, which differs by stage.
  ::setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "0", 1);
}

/// What a rank does in each of its groups, with the type that it adds.
using Uses = std::set<std::pair<Action, DType>>;

std::map<Group, Uses> uses_of(const Plan& plan, int rank) {
  std::map<Route, Uses> by_route;
  for (const Program& program : plan.programs) {
    for_each_instruction(plan, program.rank_program(plan.mesh().coordinates(rank)),
                         [&](const IssuedInstruction& issued) {
                           const Route& route = issued.instruction().route;
                           if (route.communicates())
                             by_route[route].emplace(route.action, route.reduces()
                                                                       ? issued.instruction().type
                                                                       : DType::U8);
                         });
  }
  std::map<Group, Uses> by_group;
  for (auto& [route, uses] : by_route) by_group[group_of(plan.mesh(), rank, route)].merge(uses);
  return by_group;
}

/// The first rank of each group makes its id. Returns those of `groups`.
std::vector<ncclUniqueId> share_ids(const std::vector<Group>& groups, int rank,
                                    const ExchangeBytes& exchange) {
  struct Offer {
    int channel, last_rank;
    ncclUniqueId id;
  };
  std::string offers;
  for (const Group& group : groups) {
    if (group.ranks.front() != rank) continue;
    Offer offer{group.channel, group.ranks.back(), {}};
    check_nccl(ncclGetUniqueId(&offer.id), "ncclGetUniqueId");
    offers.append(reinterpret_cast<const char*>(&offer), sizeof(offer));
  }
  const std::vector<std::string> all = exchange(offers);
  std::vector<ncclUniqueId> ids;
  for (const Group& group : groups) {
    const std::string& bytes = all[group.ranks.front()];
    std::vector<Offer> made(bytes.size() / sizeof(Offer));
    std::memcpy(made.data(), bytes.data(), bytes.size());
    const auto found = std::ranges::find_if(made, [&](const Offer& offer) {
      return offer.channel == group.channel && offer.last_rank == group.ranks.back();
    });
    if (found == made.end()) fail("rank {} has no NCCL group with this one", group.ranks.front());
    ids.push_back(found->id);
  }
  return ids;
}

/// Each message is a kernel on its stream, so it is delivered as soon as it is posted.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const Plan& plan, int rank, const ExchangeBytes& exchange)
      : mesh_(plan.mesh()), rank_(rank) {
    configure_nccl();
    const std::vector<Group> groups = groups_of(plan, rank_);
    const std::map<Group, Uses> uses = uses_of(plan, rank_);
    const std::vector<ncclUniqueId> ids = share_ids(groups, rank, exchange);
    for (size_t i = 0; i < groups.size(); ++i) {
      const std::vector<int>& ranks = groups[i].ranks;
      const auto place = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
      ncclComm_t made = nullptr;
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      // A message keeps its multiprocessors from compute while it waits for its peer.
      if (groups[i].channel >= 0) config.maxCTAs = kBlocksPerLink;
      check_nccl(ncclCommInitRankConfig(&made, count_of(ranks), ids[i], place, &config),
                 "ncclCommInitRankConfig");
      // Unlike ncclCommDestroy, this never waits for a peer that has failed.
      communicators_[groups[i]] = {made, ncclCommAbort};
      for (const auto& [action, type] : uses.at(groups[i]))
        rehearse(action, type, made, count_of(ranks));
    }
  }

  void post(Message message) override {
    const Route& route = message.payload.route;
    ncclComm_t& communicator = by_route_[route];
    if (communicator == nullptr)
      communicator = communicators_.at(group_of(mesh_, rank_, route)).get();
    for (const Event& event : message.after) message.stream->wait(event);
    enqueue(message.payload, communicator, mesh_.size(route.axis), *message.stream);
  }

  bool delivered(StreamId /*stream*/) override { return true; }
  bool waits_for_device() const override { return false; }

 private:
  /// The first message of a kind loads its kernel, which may stop the whole device, and sends and
  /// receives connect at their first use, whatever the setting.
  static void rehearse(Action action, DType type, ncclComm_t communicator, int size) {
    const size_t bytes = size * kTileAlignment;
    void* memory = nullptr;
    cuda::check(cudaMalloc(&memory, 2 * bytes), "cudaMalloc");
    const std::unique_ptr<std::byte, decltype(&cudaFree)> buffer(static_cast<std::byte*>(memory),
                                                                 cudaFree);
    const std::unique_ptr<Stream> stream = cuda::open_stream();
    const auto length = [&](Action with_a_share) {
      return action == with_a_share ? kTileAlignment : bytes;
    };
    enqueue({{action},
             type,
             {buffer.get(), length(Action::AllGather)},
             {buffer.get() + bytes, length(Action::ReduceScatter)}},
            communicator, size, *stream);
    stream->drain();
  }

  /// NCCL sees by the addresses that a collective is in place.
  static void enqueue(const Payload& payload, ncclComm_t communicator, int size, Stream& stream) {
    auto* const native = static_cast<cudaStream_t>(stream.handle());
    const std::span<std::byte> input = payload.input;
    const std::span<std::byte> output = payload.output;
    // Unsigned, because digests wrap around.
    const ncclDataType_t summed = payload.type == DType::F32 ? ncclFloat32 : ncclUint64;
    const size_t sums = output.size() / bytes_of(payload.type);
    const Action action = payload.route.action;
    if (action == Action::Send) {
      check_nccl(ncclSend(input.data(), input.size(), ncclUint8, 1, communicator, native),
                 "ncclSend");
    } else if (action == Action::Receive) {
      check_nccl(ncclRecv(output.data(), output.size(), ncclUint8, 0, communicator, native),
                 "ncclRecv");
    } else if (action == Action::AllReduce) {
      check_nccl(
          ncclAllReduce(input.data(), output.data(), sums, summed, ncclSum, communicator, native),
          "ncclAllReduce");
    } else if (action == Action::ReduceScatter) {
      check_nccl(ncclReduceScatter(input.data(), output.data(), sums, summed, ncclSum, communicator,
                                   native),
                 "ncclReduceScatter");
    } else if (action == Action::AllGather) {
      check_nccl(
          ncclAllGather(input.data(), output.data(), input.size(), ncclUint8, communicator, native),
          "ncclAllGather");
    } else {
      const size_t part = input.size() / size;
      check_nccl(ncclGroupStart(), "ncclGroupStart");
      for (int peer = 0; peer < size; ++peer) {
        check_nccl(ncclSend(&input[peer * part], part, ncclUint8, peer, communicator, native),
                   "ncclSend");
        check_nccl(ncclRecv(&output[peer * part], part, ncclUint8, peer, communicator, native),
                   "ncclRecv");
      }
      check_nccl(ncclGroupEnd(), "ncclGroupEnd");
    }
  }

  Mesh mesh_;
  int rank_;
  std::map<Group, cuda::Owned<ncclComm_t>> communicators_;
  std::map<Route, ncclComm_t> by_route_;
};

}  // namespace

extern "C" OpenNccl isotrain_open_nccl;
void isotrain_open_nccl(const Plan& plan, int rank, const ExchangeBytes& exchange,
                        std::unique_ptr<Communicator>& communicator) {
  communicator = std::make_unique<NcclCommunicator>(plan, rank, exchange);
}

}  // namespace isotrain
