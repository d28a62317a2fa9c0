#pragma once

#include <compare>

#include "compiler/mesh.h"

namespace isotrain {

/// A rank's in-order queues. Each direction of the pipeline has its own, so that a send that nobody
/// receives yet holds up nothing else.
enum class StreamId : uint8_t {
  Compute,
  Collective,  ///< among TP ranks, stages, or all ranks
  Replicas,    ///< collectives among replicas, which overlap with the others
  Upload,
  Download,
  Host,  ///< kernels that the host runs on its own memory

  ActivationsIn,
  ActivationsOut,
  GradientsIn,
  GradientsOut,

  Groups,  ///< sums across shard groups, whose slower links hold up nothing within a group
};
inline constexpr int kStreams = 11;

enum class Action : uint8_t {
  Kernel,
  Copy,
  Send,
  Receive,
  // A collective's input may be its own part of its output, or the other way round.
  AllReduce,
  ReduceScatter,  ///< leaves the rest of its input undefined
  AllGather,
  AllToAll,
};

/// What an instruction does, on which stream and with whom. Peers are relative to the mesh, so
/// that many ranks can share one instruction.
struct Route {
  Action action = Action::Kernel;
  StreamId stream = StreamId::Compute;
  Axis axis = Axis::World;
  int hop = 0;  ///< from this rank to the peer of a send or receive, along `axis`

  auto operator<=>(const Route&) const = default;
  bool communicates() const { return action >= Action::Send; }
  /// Whether it is a message that travels beside the kernels, and is not one of them in their
  /// stream.
  bool travels() const { return communicates() && stream != StreamId::Compute; }
  bool collective() const { return action >= Action::AllReduce; }
  bool reduces() const { return action == Action::AllReduce || action == Action::ReduceScatter; }
  int peer(const Mesh& mesh, int rank) const { return rank + hop * mesh.stride(axis); }

  /// Messages match in order within a channel, which a stream in and a stream out share.
  int channel() const { return stream >= StreamId::GradientsIn ? 1 : 0; }
};

}  // namespace isotrain
