#include "runtime/gather_buffer.h"

#include <array>
#include <cstring>

namespace isotrain {

namespace {

using Header = std::array<int64_t, 2>;

}  // namespace

void GatherBuffer::add(int64_t first, std::span<const float> values) {
  const Header header{first, std::ssize(values)};
  bytes_.append(reinterpret_cast<const char*>(header.data()), sizeof(header));
  bytes_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

std::vector<float> GatherBuffer::gather(Transport& transport, int64_t length) const {
  std::vector<float> whole(transport.is_root() ? length : 0);
  for (const std::string& bytes : transport.gather(bytes_)) {
    for (size_t at = 0; at < bytes.size();) {
      Header header{};
      std::memcpy(header.data(), &bytes[at], sizeof(header));
      std::memcpy(&whole[header[0]], &bytes[at + sizeof(header)], header[1] * sizeof(float));
      at += sizeof(header) + header[1] * sizeof(float);
    }
  }
  return whole;
}

}  // namespace isotrain
