#pragma once

#include <cstdint>

namespace isotrain {

struct Option;

enum class DeviceChoice : std::uint8_t { Auto, Cpu, Cuda };
enum class KernelChoice : std::uint8_t { Auto, Portable, Vendor };
enum class TransportChoice : std::uint8_t { Auto, Nccl, Mpi, Staged };

Option device_option(DeviceChoice& device);
Option kernels_option(KernelChoice& kernels);
Option transport_option(TransportChoice& transport);

}  // namespace isotrain
