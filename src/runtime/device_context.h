#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/communicator.h"
#include "comm/transport.h"
#include "config/device_choice.h"

namespace isotrain {

/// What a plan runs on in this process: the device, and the way to the other ranks.
class DeviceContext {
 public:
  /// Collective. Left to itself it takes NCCL if every rank has a GPU of its own, and otherwise the
  /// transport, through pinned memory where that cannot reach the device's.
  DeviceContext(const Plan& plan, Backend& backend, Transport& transport,
                TransportChoice choice = TransportChoice::Auto);

  Backend& backend() const { return backend_; }
  Transport& transport() const { return transport_; }
  Communicator& communicator(int rank) const {
    return *communicators_[rank - transport_.local_ranks().begin];
  }

  /// How messages travel between devices; empty if there is nothing to say.
  const std::string& wiring() const { return wiring_; }

 private:
  Backend& backend_;
  Transport& transport_;
  std::vector<std::unique_ptr<Communicator>> communicators_;
  std::string wiring_;
};

}  // namespace isotrain
