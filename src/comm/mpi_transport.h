#pragma once

#include <memory>

#include "comm/transport.h"

namespace isotrain {

/// MPI counts in `int`, and Open MPI also multiplies a count by the ranks of a group in `int`.
inline constexpr size_t kLongestMpiCallBytes = size_t{1} << 30;

/// One rank for each process that mpirun or srun started. If MPI is not running yet, it
/// lives as long as this transport. Longer messages are split.
std::unique_ptr<Transport> open_mpi_transport(size_t longest_call_bytes = kLongestMpiCallBytes);

/// That, if a launcher has started this process, and else one rank without MPI.
std::unique_ptr<Transport> open_launched_transport();

}  // namespace isotrain
