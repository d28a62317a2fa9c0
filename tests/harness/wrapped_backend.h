#pragma once

#include <memory>

#include "backend/cpu/cpu_backend.h"

namespace isotrain {

/// Passes every call on to another backend.
class WrappedBackend : public Backend {
 public:
  explicit WrappedBackend(std::unique_ptr<Backend> inner = cpu::open())
      : inner_(std::move(inner)) {}

  DeviceKind kind() const override { return inner_->kind(); }
  std::string name() const override { return inner_->name(); }
  std::string environment() const override { return inner_->environment(); }
  std::string identity() const override { return inner_->identity(); }
  Allocation allocate_device(int64_t bytes) override { return inner_->allocate_device(bytes); }
  Allocation allocate_host(int64_t bytes) override { return inner_->allocate_host(bytes); }
  int64_t memory_bytes() override { return inner_->memory_bytes(); }
  int64_t measured_peak_bytes() override { return inner_->measured_peak_bytes(); }
  Launch compile(const Kernel& kernel) override { return inner_->compile(kernel); }
  std::unique_ptr<Stream> open_stream() override { return inner_->open_stream(); }
  void copy(void* to, const void* from, int64_t bytes) override { inner_->copy(to, from, bytes); }
  void idle() override { inner_->idle(); }

 private:
  std::unique_ptr<Backend> inner_;
};

}  // namespace isotrain
