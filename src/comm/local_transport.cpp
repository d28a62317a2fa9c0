#include "comm/local_transport.h"

#include <cstring>

#include "base/errors.h"
#include "compiler/rendezvous.h"

namespace isotrain {
namespace {

using Members = std::vector<Rendezvous<Payload>::Member>;

void copy(std::span<const std::byte> from, std::span<std::byte> to) {
  if (from.size() != to.size()) fail("a message of {} bytes met one of {}", from.size(), to.size());
  std::memmove(to.data(), from.data(), from.size());
}

template <class Bytes>
Bytes part(Bytes bytes, size_t index, size_t parts) {
  return bytes.subspan(index * (bytes.size() / parts), bytes.size() / parts);
}

template <class T>
void reduce(const Members& members) {
  const bool scatters = members[0].payload.route.action == Action::ReduceScatter;
  std::vector<T> sum(members[0].payload.input.size() / sizeof(T));
  for (const auto& member : members) {
    const auto* terms = reinterpret_cast<const T*>(member.payload.input.data());
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += terms[i];
  }
  const auto bytes = std::as_bytes(std::span(sum));
  for (size_t i = 0; i < members.size(); ++i) {
    copy(scatters ? part(bytes, i, members.size()) : bytes, members[i].payload.output);
  }
}

void deliver(const Members& members) {
  const Payload& first = members[0].payload;
  if (!first.route.collective()) {
    copy(first.input, members[1].payload.output);
  } else if (first.route.reduces()) {
    first.type == DType::F32 ? reduce<float>(members) : reduce<uint64_t>(members);
  } else {
    const size_t size = members.size();
    for (size_t from = 0; from < size; ++from) {
      const std::span<std::byte> input = members[from].payload.input;
      for (size_t to = 0; to < size; ++to) {
        copy(first.route.action == Action::AllToAll ? part(input, to, size) : input,
             part(members[to].payload.output, from, size));
      }
    }
  }
}

class LocalTransport final : public Transport {
 public:
  explicit LocalTransport(int ranks) : ranks_(ranks) {}

  int ranks() const override { return ranks_; }
  Range local_ranks() const override { return {0, ranks_}; }
  void connect(const Mesh& mesh) override { rendezvous_ = Rendezvous<Payload>(mesh); }

  void start(int rank, const Payload& message) override {
    const Members members = rendezvous_.arrive(rank, message.route, message);
    if (!members.empty()) deliver(members);
  }

  bool finished(int rank, StreamId stream) override { return rendezvous_.finished(rank, stream); }
  void idle() override { fail("deadlock: every rank waits for another"); }

  std::vector<std::string> all_gather(const std::string& own) override { return {own}; }
  std::vector<std::string> gather(const std::string& own) override { return {own}; }
  void abort(int /*exit_status*/) override {}

 private:
  int ranks_;
  Rendezvous<Payload> rendezvous_{Mesh{}};
};

}  // namespace

std::unique_ptr<Transport> open_local_transport(int ranks) {
  return std::make_unique<LocalTransport>(ranks);
}

}  // namespace isotrain
