#pragma once

#include <cstdint>

namespace isotrain {

struct Option;

enum class DeviceChoice : std::uint8_t { Auto, Cpu, Cuda };
enum class TransportChoice : std::uint8_t { Auto, Nccl, Mpi, Staged };

Option device_option(DeviceChoice& device);
Option transport_option(TransportChoice& transport);

}  // namespace isotrain
