#include "comm/mpi_ring.h"

#include <algorithm>
#include <cstring>

namespace isotrain {

namespace {

template <class T>
void add(const std::byte* terms, std::span<std::byte> sums) {
  const auto* const from = reinterpret_cast<const T*>(terms);
  auto* const to = reinterpret_cast<T*>(sums.data());
  for (size_t i = 0; i < sums.size() / sizeof(T); ++i) to[i] += from[i];
}

}  // namespace

MpiRing::MpiRing(const Payload& message, MPI_Comm group, size_t longest_call_bytes)
    : message_(message),
      group_(group),
      sums_(message.route.action == Action::AllReduce ? message.output : message.input) {
  MPI_Comm_size(group, &members_);
  MPI_Comm_rank(group, &own_);
  if (sums_.data() != message.input.data()) std::ranges::copy(message.input, sums_.begin());
  const int64_t element_bytes = bytes_of(message.type);
  part_bytes_ = ceil_div(std::ssize(sums_) / element_bytes, members_) * element_bytes;
  piece_bytes_ = std::min(part_bytes_, std::max<size_t>(longest_call_bytes / 8, 1) * 8);
  received_ = std::make_unique_for_overwrite<std::byte[]>(piece_bytes_);
  start_hop();
}

std::span<std::byte> MpiRing::piece_of(int member) const {
  const size_t start = (member + 2 * members_) % members_ * part_bytes_;
  const size_t begin = std::min(start + first_byte_, sums_.size());
  const size_t end = std::min({begin + piece_bytes_, start + part_bytes_, sums_.size()});
  return sums_.subspan(begin, end - begin);
}

// The sum of a part starts at the member after its owner, and so is whole when it reaches that.
void MpiRing::start_hop() {
  const std::span outgoing = piece_of(own_ - hop_ - 1);
  const std::span incoming = piece_of(own_ - hop_ - 2);
  const int tag = collective_tag(message_.route.stream);
  MPI_Isend(outgoing.data(), count_of(outgoing), MPI_BYTE, (own_ + 1) % members_, tag, group_,
            &requests_[1]);
  MPI_Irecv(hop_ < members_ - 1 ? received_.get() : incoming.data(), count_of(incoming), MPI_BYTE,
            (own_ + members_ - 1) % members_, tag, group_, requests_.data());
}

void MpiRing::end_hop() {
  if (hop_ < members_ - 1) {
    // Unsigned, because digests wrap around.
    (message_.type == DType::F32 ? add<float> : add<uint64_t>)(received_.get(),
                                                               piece_of(own_ - hop_ - 2));
  }
  if (++hop_ < (message_.route.action == Action::AllReduce ? 2 : 1) * (members_ - 1)) return;
  hop_ = 0;
  first_byte_ += piece_bytes_;
}

bool MpiRing::finished() {
  while (true) {
    int done = 0;
    MPI_Testall(count_of(requests_), requests_.data(), &done, MPI_STATUSES_IGNORE);
    if (done == 0) return false;
    end_hop();
    if (first_byte_ >= part_bytes_) break;
    start_hop();
  }
  if (message_.route.action == Action::ReduceScatter)
    std::memmove(message_.output.data(), &sums_[own_ * part_bytes_], part_bytes_);
  return true;
}

}  // namespace isotrain
