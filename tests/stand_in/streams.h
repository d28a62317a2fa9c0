#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

// Work runs only when the host waits for it, and then only that which the wait needs. But before
// each wait some streams, drawn at random, hurry ahead: a missing event shows when the stream that
// should have waited is early and the other is late.

namespace isotrain::stand_in {

struct Stream;

/// Reached when a stream has done `count` tasks.
struct Point {
  std::shared_ptr<Stream> stream;
  std::int64_t count = 0;
  long chain = 0;  ///< the most kernels in a row that come before it

  bool reached() const;
};

struct Task {
  enum class Kind : std::uint8_t { Device, Host, Message };

  /// Only a message may return false, while it waits for a peer. It is then tried again.
  std::function<bool()> attempt;
  Kind kind = Kind::Device;
  std::optional<Point> after = {};
};

/// Adds work to a stream. A graph is a list of these.
using Node = std::function<void(Stream&, bool in_graph)>;

/// What a capture has recorded, on the stream where it began, which is branch 0, and on those that
/// have joined it.
struct Capture {
  std::vector<std::pair<int, Node>> nodes;
  std::vector<Stream*> branches;
  std::vector<size_t> last_node;  ///< of each branch, counted from 1
  std::vector<size_t> awaited;    ///< up to which node another branch has waited for each

  void include(Stream& stream, const std::shared_ptr<Capture>& self);
};

struct Stream : std::enable_shared_from_this<Stream> {
  static constexpr const char* kName = "a stream";

  explicit Stream(int on) : device(on) {}

  int device;
  std::deque<Task> tasks = {};
  std::int64_t done = 0;
  bool hurries = false;
  bool was_polled = false;
  long chain = 0;
  std::shared_ptr<Capture> capture = {};
  int branch = 0;  ///< of that

  void add(Task task);
  Point end() { return {shared_from_this(), done + std::ssize(tasks), chain}; }
};

/// That of the calling thread.
int& current_device();

/// Runs a node now, or captures it. The legacy stream is refused, since it would wait for others.
void submit(void* handle, const Node& node);

/// A kernel, whose `code` is loaded at its first launch.
void submit_kernel(void* handle, const void* code, std::function<void()> work);

/// For the first use of a kernel or a link. That may stop the device until it is idle, which it
/// never is beside a message that waits for a peer.
void require_no_message_waits();

void synchronize(const Point& point);
void synchronize_device();

/// Says no at least once after each new task.
bool poll(Stream& stream);

bool in_host_function();

}  // namespace isotrain::stand_in
