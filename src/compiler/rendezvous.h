#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "compiler/instruction.h"

namespace isotrain {

/// Matches the messages of ranks that live in one process. A message finishes when all of its ranks
/// have arrived, and no sooner: nothing is buffered.
template <class Payload>
class Rendezvous {
 public:
  struct Member {
    int rank;
    StreamId stream;
    Payload payload;
  };

  explicit Rendezvous(const Mesh& mesh) : mesh_(mesh), waiting_(mesh.ranks()) {}

  /// If `rank` is the last to arrive, returns all members: in the order of the group, or the sender
  /// and then the receiver. Otherwise returns none.
  std::vector<Member> arrive(int rank, const Route& route, Payload payload) {
    const bool receives = route.action == Action::Receive;
    const int peer = route.peer(mesh_, rank);
    const Key key = route.collective()
                        ? Key{mesh_.first_in_group(rank, route.axis),
                              -1 - static_cast<int>(route.axis), static_cast<int>(route.stream)}
                        : Key{receives ? peer : rank, receives ? rank : peer, route.channel()};
    std::vector<Member>& arrived = open_[key];
    arrived.push_back({rank, route.stream, std::move(payload)});
    waiting_[rank][route.stream] = true;
    if (count_of(arrived) < (route.collective() ? mesh_.size(route.axis) : 2)) return {};

    std::vector<Member> members = std::move(open_.extract(key).mapped());
    std::ranges::sort(members, {}, [&](const Member& member) {
      return std::pair(member.rank != std::get<0>(key), member.rank);
    });
    for (const Member& member : members) waiting_[member.rank][member.stream] = false;
    return members;
  }

  bool finished(int rank, StreamId stream) const { return !waiting_[rank][stream]; }

 private:
  using Key = std::tuple<int, int, int>;

  Mesh mesh_;
  std::map<Key, std::vector<Member>> open_;
  std::vector<ByStream<bool>> waiting_;
};

}  // namespace isotrain
