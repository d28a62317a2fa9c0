#pragma once

#include <fmt/format.h>

#include <map>
#include <memory>
#include <optional>
#include <string_view>

namespace isotrain::stand_in {

/// Ends the process, since a status could be ignored.
[[noreturn]] void broken(std::string_view rule);

inline void require(bool kept, std::string_view rule) {
  if (!kept) broken(rule);
}

/// The status with which STAND_IN_FAULT=CALL:STATUS[:CALLS_BEFORE] makes a call fail.
std::optional<int> injected_fault(std::string_view call);

/// An integer from the environment.
int setting(const char* variable, int otherwise);

/// What the host has asked for. STAND_IN_COUNTS=1 prints it when the process ends.
struct Counts {
  long kernel_launches = 0;  ///< one by one: the backend's own, and those of the libraries
  long graph_launches = 0;
  long kernels_in_graphs = 0;  ///< that those launches have run
  long timed_events = 0;       ///< outside graphs
  long copies = 0;
  long messages = 0;
  long synchronizations = 0;
  long longest_chain = 0;  ///< of kernels that wait for each other
  long bytes = 0;          ///< of tensors, that kernels have read and written
};

Counts& counts();

/// The objects behind one kind of handle.
template <class Object>
class Handles {
 public:
  template <class Handle>
  static void create(Handle* handle, Object object = {}) {
    auto made = std::make_shared<Object>(std::move(object));
    *handle = reinterpret_cast<Handle>(made.get());
    live()[made.get()] = made;
  }

  static const std::shared_ptr<Object>& share(const void* handle) {
    const auto found = live().find(handle);
    if (found == live().end())
      broken(fmt::format("a handle of {} is null, destroyed or of another kind", Object::kName));
    return found->second;
  }

  static Object& get(const void* handle) { return *share(handle); }

  static void destroy(const void* handle) {
    share(handle);
    live().erase(handle);
  }

 private:
  /// Never destroyed: handles may be released while the process ends.
  static auto& live() {
    static auto* const kLive = new std::map<const void*, std::shared_ptr<Object>>;
    return *kLive;
  }
};

}  // namespace isotrain::stand_in
