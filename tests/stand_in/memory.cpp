#include "tests/stand_in/memory.h"

#include <sys/mman.h>

#include <cstring>

#include "tests/stand_in/rules.h"

namespace isotrain::stand_in {

namespace {

/// A larger allocation is neither poisoned nor sealed, which takes time for each of its pages.
constexpr std::size_t kMostGuardedBytes = 512 << 20;

struct Block {
  Place place;
  std::size_t bytes;
};

/// Sealing takes time for each page, so all but small blocks lie in whole huge pages.
std::size_t mapped_bytes(std::size_t bytes) {
  constexpr std::size_t kHugePage = 2 << 20;
  return bytes < kHugePage / 8 ? bytes : (bytes + kHugePage - 1) / kHugePage * kHugePage;
}

struct Memory {
  std::map<std::byte*, Block, std::less<>> blocks;
  bool sealed = true;
};

Memory& memory() {
  static auto* const kMemory = new Memory;  // it outlives every static that holds an allocation
  return *kMemory;
}

void protect(std::byte* start, const Block& block) {
  if (block.place == Place::Device && block.bytes <= kMostGuardedBytes)
    ::mprotect(start, mapped_bytes(block.bytes),
               memory().sealed ? PROT_NONE : PROT_READ | PROT_WRITE);
}

}  // namespace

void* allocate(Place place, std::size_t bytes) {
  void* start = ::mmap(nullptr, mapped_bytes(bytes), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  if (bytes <= kMostGuardedBytes) {
    ::madvise(start, mapped_bytes(bytes), MADV_HUGEPAGE);
    std::memset(start, 0xFF, bytes);
  }
  const auto added = memory().blocks.emplace(static_cast<std::byte*>(start), Block{place, bytes});
  protect(added.first->first, added.first->second);
  return start;
}

void release(Place place, void* start) {
  const auto found = memory().blocks.find(static_cast<std::byte*>(start));
  require(found != memory().blocks.end() && found->second.place == place,
          "memory is freed once, by the counterpart of the call that allocated it");
  ::munmap(start, mapped_bytes(found->second.bytes));
  memory().blocks.erase(found);
}

std::size_t device_bytes_in_use() {
  std::size_t bytes = 0;
  for (const auto& [start, block] : memory().blocks)
    bytes += block.place == Place::Device ? block.bytes : 0;
  return bytes;
}

Place place_of(const void* address, std::size_t bytes) {
  const auto* const at = static_cast<const std::byte*>(address);
  const auto after = memory().blocks.upper_bound(at);
  if (after == memory().blocks.begin()) return Place::Pageable;
  const auto& [start, block] = *std::prev(after);
  const auto offset = static_cast<std::size_t>(at - start);
  if (offset >= block.bytes) return Place::Pageable;
  require(offset + bytes <= block.bytes, "a range runs past the end of its allocation");
  return block.place;
}

void require_on_device(const void* address, std::size_t bytes, std::size_t alignment,
                       std::string_view what) {
  if (bytes == 0) return;
  if (place_of(address, bytes) != Place::Device)
    broken(fmt::format("{} is not in device memory", what));
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0)
    broken(fmt::format("{} is not aligned to {} bytes", what, alignment));
}

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(a);
  const auto second = reinterpret_cast<std::uintptr_t>(b);
  return a_bytes > 0 && b_bytes > 0 && first < second + b_bytes && second < first + a_bytes;
}

void scribble(void* workspace, std::size_t bytes) {
  const std::size_t end = std::min<std::size_t>(bytes, 16 << 10);
  if (end == 0) return;
  std::memset(workspace, 0xFF, end);
  std::memset(static_cast<std::byte*>(workspace) + bytes - end, 0xFF, end);
}

void set_sealed(bool sealed) {
  if (memory().sealed == sealed) return;
  memory().sealed = sealed;
  for (const auto& [start, block] : memory().blocks) protect(start, block);
}

}  // namespace isotrain::stand_in
