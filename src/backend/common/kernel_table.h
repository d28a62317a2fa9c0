#pragma once

#include <functional>
#include <typeindex>
#include <unordered_map>

#include "backend/backend.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

/// The operands of one call. No two of them overlap.
struct Call {
  const Signature& tiles;
  const Addresses& at;
  /// The type in which output 0 is stored, where the kernel works on an fp32 copy of it.
  DType stored = DType::F32;

  int inputs() const { return count_of(tiles.inputs); }
  int outputs() const { return count_of(tiles.outputs); }

  template <class T = float>
  const T* in(int index) const {
    return reinterpret_cast<const T*>(at.inputs[index]);
  }

  template <class T = float>
  T* out(int index) const {
    return reinterpret_cast<T*>(at.outputs[index]);
  }
};

/// Hands out pieces of the workspace that an op has declared.
class Workspace {
 public:
  Workspace(const Op& op, const Call& call, DeviceKind device = DeviceKind::Cpu)
      : next_(call.at.workspace),
        left_bytes_(op.workspace_bytes(call.tiles, device)),
        alignment_(device == DeviceKind::Cpu ? 64 : 256) {
    if (call.at.part.shares_workspace()) next_ += call.at.part.number * left_bytes_;
  }

  template <class T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(take_bytes(count * static_cast<int64_t>(sizeof(T))));
  }

  std::byte* take_bytes(int64_t bytes);
  /// All that is left.
  std::byte* rest() { return take_bytes(left_bytes_ / alignment_ * alignment_); }

 private:
  std::byte* next_;
  int64_t left_bytes_;
  int64_t alignment_;
};

/// A backend's code for each type of op.
class KernelTable {
 public:
  template <class T>
  void add(void (*run)(const T&, const Call&)) {
    compilers_[typeid(T)] = [run](const Kernel& kernel, DType stored) -> Launch {
      return [run, kernel, stored](const Addresses& at) {
        run(static_cast<const T&>(*kernel.op), {kernel.tiles, at, stored});
      };
    };
  }

  /// Registers a kernel that prepares something once, when it is compiled.
  template <class T, class Prepare>
  void add_prepared(const Prepare& prepare) {
    compilers_[typeid(T)] = [prepare](const Kernel& kernel, DType /*stored*/) -> Launch {
      return prepare(static_cast<const T&>(*kernel.op), kernel.tiles);
    };
  }

  Launch compile(const Kernel& kernel, DType stored = DType::F32) const;

 private:
  std::unordered_map<std::type_index, std::function<Launch(const Kernel&, DType)>> compilers_;
};

}  // namespace isotrain
