#pragma once

#include <string>
#include <vector>

namespace isotrain::stand_in {

/// A local socket to each other process of a communicator.
class Wires {
 public:
  /// Blocks until all that have this name have called it.
  Wires(const std::string& name, int ranks, int rank);
  Wires(const Wires&) = delete;
  Wires& operator=(const Wires&) = delete;
  ~Wires();

  /// Neither blocks, and each goes on from `done`, which it advances. A peer that has ended is
  /// waited for, as NCCL would.
  void write(int peer, const std::string& bytes, size_t& done) const;
  void read(int peer, char* bytes, size_t length, size_t& done) const;

 private:
  std::vector<int> sockets_;
};

}  // namespace isotrain::stand_in
