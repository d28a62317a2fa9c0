#include "tests/harness/lazy_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>

#include "base/clock.h"
#include "base/errors.h"

namespace isotrain {

class LazyDevice::LazyStream final : public Stream {
 public:
  explicit LazyStream(LazyDevice& device) : device_(device) {}

  void run(const KernelCall& call) override { add(resolved(call, true)); }
  /// One thread at a time goes as far as it may.
  void run_together(const std::vector<ThreadedCall>& calls) override {
    std::map<int, int> next;  // of each thread that has calls left
    for (int i = 0; i < count_of(calls); ++i) next.try_emplace(calls[i].thread, i);
    const auto is_added = [&](int index) {
      const auto found = next.find(calls[index].thread);
      return found == next.end() || index < found->second;
    };
    while (!next.empty()) {
      const auto chosen =
          std::next(next.begin(), static_cast<int>(device_.random_() % next.size()));
      auto& [thread, i] = *chosen;
      for (; i < count_of(calls); ++i) {
        if (calls[i].thread != thread) continue;
        if (!std::ranges::all_of(calls[i].follows, is_added)) break;
        run(calls[i].call);
      }
      if (i == count_of(calls)) next.erase(chosen);
    }
  }

  void run_on_host(const KernelCall& call) override { add(resolved(call, false)); }

  void copy(void* to, const void* from, int64_t bytes) override {
    add([to = device_.resolve(to, true, true), from = device_.resolve(from, true, true), bytes] {
      std::memcpy(to, from, bytes);
    });
  }

  Event record_event() override { return std::make_shared<Point>(Point{this, added()}); }

  void wait(const Event& event) override {
    add([point = *static_cast<const Point*>(event.get())] {
      point.stream->run_until(point.count);
    });
  }

  TimingEvent record_timing_event() override {
    const auto reached = std::make_shared<std::optional<double>>();
    add([reached] { *reached = steady_seconds(); });
    return [reached] {
      if (!*reached) fail("a stamp is read before its queue has drained");
      return **reached;
    };
  }

  bool drained() override {
    if (!work_.empty() && std::ranges::count(device_.polled_, this) == 0)
      device_.polled_.push_back(this);
    return work_.empty();
  }

  void drain() override {
    ++device_.synchronizations;
    run_until(added());
    hurries_ = device_.random_() % 3 == 0;
  }

  std::function<void()> capture(const std::vector<ThreadedCall>& calls) override {
    return [this, calls] {
      ++device_.graph_launches;
      run_together(calls);
    };
  }

  void* handle() override { return nullptr; }

  int64_t added() const { return done_ + std::ssize(work_); }

  void run_until(int64_t count) {
    for (; done_ < count; ++done_) {
      work_.front()();
      work_.pop_front();
    }
  }

 private:
  struct Point {
    LazyStream* stream;
    int64_t count;
  };

  void add(std::function<void()> work) {
    work_.push_back(std::move(work));
    if (hurries_) run_until(added());
  }

  KernelCall resolved(KernelCall call, bool on_device) const {
    const auto resolve = [&](std::byte*& address) {
      address = device_.resolve(address, on_device, !on_device);
    };
    std::ranges::for_each(call.inputs, resolve);
    std::ranges::for_each(call.outputs, resolve);
    if (call.workspace != nullptr) resolve(call.workspace);
    return call;
  }

  LazyDevice& device_;
  std::deque<std::function<void()>> work_;
  int64_t done_ = 0;
  bool hurries_ = false;  ///< drawn anew after each step
};

Allocation LazyDevice::allocate_device(int64_t bytes) {
  const std::shared_ptr<std::byte> real = WrappedBackend::allocate_device(bytes);
  std::memset(real.get(), 0xFF, bytes);
  auto* const sealed = static_cast<std::byte*>(
      ::mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  regions_[sealed] = {bytes, real.get(), true};
  return {sealed, [this, real, bytes](std::byte* start) {
            regions_.erase(start);
            ::munmap(start, bytes + 1);
          }};
}

Allocation LazyDevice::allocate_host(int64_t bytes) {
  const std::shared_ptr<std::byte> real = WrappedBackend::allocate_host(bytes);
  std::memset(real.get(), 0xFF, bytes);
  regions_[real.get()] = {bytes, real.get(), false};
  return {real.get(), [this, real](std::byte* start) { regions_.erase(start); }};
}

std::unique_ptr<Stream> LazyDevice::open_stream() { return std::make_unique<LazyStream>(*this); }

const std::pair<const std::byte* const, LazyDevice::Region>* LazyDevice::find(
    const void* address) const {
  const auto* const at = static_cast<const std::byte*>(address);
  const auto after = regions_.upper_bound(at);
  if (after == regions_.begin() || at - std::prev(after)->first >= std::prev(after)->second.bytes)
    return nullptr;
  return &*std::prev(after);
}

std::byte* LazyDevice::resolve(const void* address, bool device, bool pinned) const {
  const auto* const found = find(address);
  if (found == nullptr || !(found->second.on_device ? device : pinned))
    fail("a queue got memory that its work cannot reach");
  return found->second.real + (static_cast<const std::byte*>(address) - found->first);
}

void LazyDevice::copy(void* to, const void* from, int64_t bytes) {
  std::memcpy(find(to) != nullptr ? resolve(to, true, true) : to,
              find(from) != nullptr ? resolve(from, true, true) : from, bytes);
}

void LazyDevice::idle() {
  if (polled_.empty()) fail("the host waits for a queue that it has not asked");
  std::swap(polled_[random_() % polled_.size()], polled_.back());
  auto* const stream = static_cast<LazyStream*>(polled_.back());
  polled_.pop_back();
  stream->run_until(stream->added());
}

}  // namespace isotrain
