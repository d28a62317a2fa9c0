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

struct Capture;
struct Node;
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

/// Adds tasks to a stream, at once or at each launch of a graph.
using Work = std::function<void(Stream&, bool in_graph)>;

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
  std::vector<Node*> last_nodes = {};  ///< of that, on which the next one depends

  void add(Task task);
  void wait_for(const Point& point) { add({{}, Task::Kind::Device, point}); }
  Point end() { return {shared_from_this(), done + std::ssize(tasks), chain}; }
};

/// That of the calling thread.
int& current_device();

/// Adds work now, or captures it and returns its node. The legacy stream is refused, since it would
/// wait for others.
Node* submit(void* handle, const Work& work);

/// The launch of a kernel, whose `code` is loaded at its first use.
Work kernel_launch(const void* code, std::function<void()> body);
void submit_kernel(void* handle, const void* code, std::function<void()> body);

/// For the first use of a kernel or a link. That may stop the device until it is idle, which it
/// never is beside a message that waits for a peer.
void require_no_message_waits();

void synchronize(const Point& point);
void synchronize_device();

/// Says no at least once after each new task.
bool poll(Stream& stream);

bool in_host_function();

}  // namespace isotrain::stand_in
