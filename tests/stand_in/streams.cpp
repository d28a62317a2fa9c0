#include "tests/stand_in/streams.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include "tests/stand_in/graphs.h"
#include "tests/stand_in/memory.h"
#include "tests/stand_in/rules.h"
#include "tests/stand_in/traffic.h"

namespace isotrain::stand_in {

namespace {

struct Device {
  std::vector<std::shared_ptr<Stream>> busy;  ///< a stream that is destroyed still ends its work
  std::set<const void*> loaded;
  std::mt19937 random{1};
  std::int64_t tasks_done = 0;
  std::int64_t pending_messages = 0;
  bool in_host_function = false;
};

Device& device() {
  static auto* const kDevice = new Device;  // it outlives every static that holds a stream
  return *kDevice;
}

bool attempt(const Task& task) {
  device().in_host_function = task.kind == Task::Kind::Host;
  set_sealed(device().in_host_function);
  bool ended = false;
  try {
    ended = task.attempt();
  } catch (const std::exception& error) {
    broken(error.what());
  }
  device().in_host_function = false;
  return ended;
}

/// Returns false if a message holds it up.
bool advance(const Point& point) {
  Stream& stream = *point.stream;
  while (!point.reached()) {
    const Task& task = stream.tasks.front();
    if ((task.after && !advance(*task.after)) || (task.attempt && !attempt(task))) return false;
    device().pending_messages -= task.kind == Task::Kind::Message ? 1 : 0;
    stream.tasks.pop_front();
    ++stream.done;
    ++device().tasks_done;
  }
  return true;
}

/// A peer may need any other stream of this rank to go on, so then they do, one by one.
bool advance_with_others(const Point& point) {
  std::ranges::shuffle(device().busy, device().random);
  for (const std::shared_ptr<Stream>& stream : device().busy) {
    if (stream->hurries) advance(stream->end());
  }
  for (const std::shared_ptr<Stream>& stream : device().busy) {
    if (advance(point)) return true;
    advance(stream->end());
  }
  return advance(point);
}

void rest() {
  set_sealed(true);
  std::erase_if(device().busy, [](const auto& stream) { return stream->tasks.empty(); });
}

}  // namespace

bool Point::reached() const { return stream->done >= count; }

void Stream::add(Task task) {
  Device& all = stand_in::device();
  if (tasks.empty()) {
    hurries = all.random() % 3 == 0;
    all.busy.push_back(shared_from_this());
  }
  all.pending_messages += task.kind == Task::Kind::Message ? 1 : 0;
  if (task.after) chain = std::max(chain, task.after->chain);
  tasks.push_back(std::move(task));
  was_polled = false;
}

int& current_device() {
  thread_local int number = 0;
  return number;
}

Node* submit(void* handle, const Work& work) {
  require(!in_host_function(), "a host function makes no CUDA call");
  Stream& stream = Handles<Stream>::get(handle);
  require(stream.device == current_device(), "work goes to a stream of the thread's device");
  if (!stream.capture) {
    work(stream, false);
    return nullptr;
  }
  stream.last_nodes = {stream.capture->graph->add(work, stream.last_nodes)};
  return stream.last_nodes.front();
}

Work kernel_launch(const void* code, std::function<void()> body) {
  if (device().loaded.insert(code).second) require_no_message_waits();
  return [shared = std::make_shared<std::function<void()>>(std::move(body))](Stream& stream,
                                                                             bool in_graph) {
    ++(in_graph ? counts().kernels_in_graphs : counts().kernel_launches);
    counts().longest_chain = std::max(counts().longest_chain, ++stream.chain);
    stream.add({[shared] {
      (*shared)();
      end_launch();
      return true;
    }});
  };
}

void submit_kernel(void* handle, const void* code, std::function<void()> body) {
  submit(handle, kernel_launch(code, std::move(body)));
}

void require_no_message_waits() {
  require(device().pending_messages == 0,
          "the first use of a kernel or a link, beside a message that may be waiting, can hang");
}

void synchronize(const Point& point) {
  ++counts().synchronizations;
  for (std::int64_t before = device().tasks_done; !advance_with_others(point);
       before = device().tasks_done) {
    if (device().tasks_done == before) std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  rest();
}

void synchronize_device() {
  while (!device().busy.empty()) synchronize(device().busy.back()->end());
}

bool poll(Stream& stream) {
  if (stream.tasks.empty()) return true;
  if (!std::exchange(stream.was_polled, true)) return false;
  const bool drained = advance_with_others(stream.end());
  rest();
  return drained;
}

bool in_host_function() { return device().in_host_function; }

}  // namespace isotrain::stand_in
