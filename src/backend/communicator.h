#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/payload.h"
#include "compiler/plan.h"

namespace isotrain {

/// A message whose operands are in device memory, and the work that it must follow.
struct Message {
  Payload payload;
  Stream* stream;  ///< that of its stream
  std::vector<Event> after;
};

/// Carries one rank's messages, in the order of their streams. No call blocks.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual void post(Message message) = 0;

  /// Whether whatever is added to its stream from now on follows the stream's oldest message. Once
  /// that is so, the next message is the oldest.
  virtual bool delivered(StreamId stream_id) = 0;

  /// Whether some message waits for the device, and not for another rank.
  virtual bool waits_for_device() const = 0;
};

/// Collective: the bytes that each rank has passed.
using ExchangeBytes = std::function<std::vector<std::string>(const std::string& own)>;

/// The CUDA plugin's entry for NCCL, where the device orders the messages itself. It is collective,
/// and each process must have one rank and a GPU of its own.
using OpenNccl = void(const Plan& plan, int rank, const ExchangeBytes& exchange,
                      std::unique_ptr<Communicator>& communicator);
inline constexpr const char* kOpenNccl = "isotrain_open_nccl";

}  // namespace isotrain
