#pragma once

#include <mpi.h>

#include <array>
#include <memory>

#include "comm/transport.h"

namespace isotrain {

// A collective posts its sends before its receives. In the other order, the reply that lets a peer
// start a long message waits behind one's own data, and a TCP link carries one direction at a time.

/// The tags below these are the pipeline's channels.
constexpr int collective_tag(StreamId stream) { return 2 + static_cast<int>(stream); }

/// An all-reduce or a reduce-scatter around a ring, in which each member sends and receives the
/// least that it can. Open MPI's non-blocking ones use a tree, and move three times the buffer
/// through one of eight ranks.
class MpiRing {
 public:
  /// Starts it. Parts are passed on in pieces of at most `longest_call_bytes`.
  MpiRing(const Payload& message, MPI_Comm group, size_t longest_call_bytes);

  /// Goes on as far as it can. Ask until the answer is yes, and no more.
  bool finished();

 private:
  /// The piece of a member's part that is going round. Members count on past the last.
  std::span<std::byte> piece_of(int member) const;
  void start_hop();
  void end_hop();

  Payload message_;
  MPI_Comm group_;
  int members_ = 1;
  int own_ = 0;
  std::span<std::byte> sums_;
  size_t part_bytes_ = 0;
  size_t piece_bytes_ = 0;
  std::unique_ptr<std::byte[]> received_;
  size_t first_byte_ = 0;  ///< of the piece, within a part
  int hop_ = 0;            ///< the first members - 1 add, and any after those gather
  std::array<MPI_Request, 2> requests_{};
};

}  // namespace isotrain
