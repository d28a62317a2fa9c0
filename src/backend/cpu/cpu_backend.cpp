#include "backend/cpu/cpu_backend.h"

#include <gnu/libc-version.h>
#include <nlohmann/json.hpp>
#include <sys/mman.h>

#include <cstring>
#include <fstream>
#include <utility>

#include "backend/cpu/kernels.h"
#include "backend/cpu/thread_pool.h"
#include "base/clock.h"
#include "base/errors.h"
#include "base/numerics/rounding.h"
#include "base/process.h"
#include "config/cli/json_text.h"
#include "config/cli/option.h"
#include "ir/scratch/workspace.h"
#include "isotrain/version.h"

namespace isotrain::cpu {
namespace {

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "unknown";
}

Allocation map_pages(int64_t bytes) {
  const auto length = static_cast<size_t>(std::max<int64_t>(bytes, 1));
  void* pages = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    fail("cannot allocate {}; use a smaller --grain, or more ranks with --tp or --pp",
         format_bytes(bytes));
  }
  ::madvise(pages, length, MADV_HUGEPAGE);
  // All of it now, as on a GPU, so that a machine runs out at the start or never.
  for (size_t i = 0; i < length; i += 4096) static_cast<volatile char*>(pages)[i] = 0;
  return {static_cast<std::byte*>(pages), [length](std::byte* start) { ::munmap(start, length); }};
}

/// Runs an fp32 kernel between widening its inputs and rounding its outputs. The copies lie in the
/// workspace as `workspace_bytes` counts them.
class InFp32 {
 public:
  InFp32(const KernelTable& table, const Kernel& kernel) {
    Kernel wide = kernel;
    int64_t offset = kernel.op->workspace_bytes(kernel.tiles, DeviceKind::Cpu);
    for (auto* shapes : {&wide.tiles.inputs, &wide.tiles.outputs}) {
      for (int i = 0; i < count_of(*shapes); ++i) {
        Shape& shape = (*shapes)[i];
        const bool is_input = shapes == &wide.tiles.inputs;
        if (!kernel.needs_copy(shape, is_input)) continue;
        offset = round_up(offset, 256);
        (is_input ? inputs_ : outputs_).push_back({i, shape, offset});
        shape.type = DType::F32;
        offset += shape.bytes();
      }
    }
    launch_ = table.compile(wide, kernel.tiles.outputs[0].type);
  }

  /// The kernel alone, if it needs no copy.
  Launch simplest() const { return inputs_.empty() && outputs_.empty() ? launch_ : Launch(*this); }

  void operator()(const Addresses& at) const {
    KernelCall call{&launch_,
                    {at.inputs.begin(), at.inputs.end()},
                    {at.outputs.begin(), at.outputs.end()},
                    at.workspace};
    for (const Copy& copy : inputs_) {
      const std::byte* given = std::exchange(call.inputs[copy.operand], at.workspace + copy.offset);
      const std::span values = copy.values(at);
      if (copy.shape.type == DType::F32) {
        round_to_tf32({reinterpret_cast<const float*>(given), values.size()}, values.data());
      } else {
        widen(copy.shape.type, given, values);
      }
    }
    for (const Copy& copy : outputs_) call.outputs[copy.operand] = at.workspace + copy.offset;
    call();
    for (const Copy& copy : outputs_)
      narrow(copy.shape.type, copy.values(at), at.outputs[copy.operand]);
  }

 private:
  struct Copy {
    int operand;
    Shape shape;
    int64_t offset;

    std::span<float> values(const Addresses& at) const {
      return {reinterpret_cast<float*>(at.workspace + offset),
              static_cast<size_t>(shape.elements())};
    }
  };

  std::vector<Copy> inputs_, outputs_;
  Launch launch_;
};

/// All work is done as it is added, so there is never anything to wait for.
class ImmediateStream final : public Stream {
 public:
  explicit ImmediateStream(ThreadPool& pool) : pool_(pool) {}

  void run(const KernelCall& call) override { call(); }
  void run_together(const std::vector<ThreadedCall>& calls) override { pool_.run(calls); }
  void run_on_host(const KernelCall& call) override { call(); }
  void copy(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  Event record_event() override { return {}; }
  void wait(const Event& /*event*/) override {}
  TimingEvent record_timing_event() override {
    return [now = steady_seconds()] { return now; };
  }
  bool drained() override { return true; }
  void drain() override {}
  std::function<void()> capture(const std::vector<ThreadedCall>& /*calls*/) override { return {}; }
  void* handle() override { return nullptr; }

 private:
  ThreadPool& pool_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend() { prepare_thread(); }

  DeviceKind kind() const override { return DeviceKind::Cpu; }
  std::string name() const override { return "the CPU"; }
  std::string identity() const override { return ""; }

  std::string environment() const override {
    return json_text(nlohmann::ordered_json{{"isotrain", kVersion},
                                            {"arithmetic", kArithmeticVersion},
                                            {"kernels", "portable"},
                                            {"device", "cpu"},
                                            {"processor", to_unicode(processor_name())},
                                            {"instruction_set", instruction_set()},
                                            {"compiler", __VERSION__},
                                            {"libc", gnu_get_libc_version()}});
  }

  Allocation allocate_device(int64_t bytes) override { return map_pages(bytes); }
  Allocation allocate_host(int64_t bytes) override { return map_pages(bytes); }
  int64_t memory_bytes() override { return machine_memory_bytes(); }
  int64_t measured_peak_bytes() override { return peak_resident_bytes(); }
  Launch compile(const Kernel& kernel) override { return cpu::compile(kernel); }
  std::unique_ptr<Stream> open_stream() override {
    return std::make_unique<ImmediateStream>(pool_);
  }
  void idle() override {}

  void copy(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }

 private:
  ThreadPool pool_;
};

}  // namespace

Launch compile(const Kernel& kernel) {
  static const KernelTable kTable = kernel_table();
  return InFp32(kTable, kernel).simplest();
}

std::unique_ptr<Backend> open() { return std::make_unique<CpuBackend>(); }

}  // namespace isotrain::cpu
