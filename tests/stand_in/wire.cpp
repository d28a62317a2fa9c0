#include "tests/stand_in/wire.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "tests/stand_in/rules.h"

namespace isotrain::stand_in {

namespace {

/// In the abstract namespace, so that a process that is killed leaves no file.
sockaddr_un address_of(const std::string& name, int rank) {
  sockaddr_un address{AF_UNIX, {}};
  fmt::format("{}/{}", name, rank).copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  return address;
}

int new_socket() {
  const int made = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  require(made >= 0, "the stand-in can open a socket");
  return made;
}

}  // namespace

Wires::Wires(const std::string& name, int ranks, int rank) : sockets_(ranks, -1) {
  const int listener = new_socket();
  const sockaddr_un own = address_of(name, rank);
  require(::bind(listener, reinterpret_cast<const sockaddr*>(&own), sizeof(own)) == 0 &&
              ::listen(listener, ranks) == 0,
          "each rank of a communicator is taken by one process");
  for (int peer = 0; peer < rank; ++peer) {
    const sockaddr_un address = address_of(name, peer);
    sockets_[peer] = new_socket();
    while (::connect(sockets_[peer], reinterpret_cast<const sockaddr*>(&address),
                     sizeof(address)) != 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    ::send(sockets_[peer], &rank, sizeof(rank), MSG_NOSIGNAL);
  }
  for (int left = ranks - rank - 1; left > 0;) {
    const int accepted = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (accepted < 0) continue;
    int peer = -1;
    ::recv(accepted, &peer, sizeof(peer), MSG_WAITALL);
    require(peer > rank && peer < ranks, "all ranks of a communicator agree on its size");
    sockets_[peer] = accepted;
    --left;
  }
  ::close(listener);
}

Wires::~Wires() {
  for (const int socket : sockets_) {
    if (socket >= 0) ::close(socket);
  }
}

void Wires::write(int peer, const std::string& bytes, size_t& done) const {
  for (ssize_t moved = 1; moved > 0 && done < bytes.size(); done += std::max<ssize_t>(moved, 0))
    moved = ::send(sockets_[peer], &bytes[done], bytes.size() - done, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Wires::read(int peer, char* bytes, size_t length, size_t& done) const {
  for (ssize_t moved = 1; moved > 0 && done < length; done += std::max<ssize_t>(moved, 0))
    moved = ::recv(sockets_[peer], bytes + done, length - done, MSG_DONTWAIT);
}

}  // namespace isotrain::stand_in
