#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace isotrain::stand_in {

enum class Place : std::uint8_t { Pageable, Pinned, Device };

/// Unless it is very large, it starts as NaN, and device memory faults at any touch while it is
/// sealed.
void* allocate(Place place, std::size_t bytes);
void release(Place place, void* start);
std::size_t device_bytes_in_use();

/// A range must not leave the allocation in which it starts.
Place place_of(const void* address, std::size_t bytes);

void require_on_device(const void* address, std::size_t bytes, std::size_t alignment,
                       std::string_view what);

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes);

/// Fills a library's workspace with NaN, or of a large one both ends.
void scribble(void* workspace, std::size_t bytes);

/// Device memory is unsealed only while the device works.
void set_sealed(bool sealed);

}  // namespace isotrain::stand_in
