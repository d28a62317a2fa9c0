// Stands between the frontend and the real cuDNN, by the linker's --wrap. cuDNN plans for a
// described GPU, and needs no handle for that. Each descriptor is copied on the way, and a plan is
// carried out from those copies.

#include "tests/stand_in/cudnn/library.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <span>

#include "tests/stand_in/cudnn/interpreter.h"
#include "tests/stand_in/gpus.h"
#include "tests/stand_in/memory.h"
#include "tests/stand_in/streams.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" {
decltype(cudnnBackendCreateDescriptor) __real_cudnnBackendCreateDescriptor;
decltype(cudnnBackendDestroyDescriptor) __real_cudnnBackendDestroyDescriptor;
decltype(cudnnBackendSetAttribute) __real_cudnnBackendSetAttribute;
decltype(cudnnBackendGetAttribute) __real_cudnnBackendGetAttribute;
decltype(cudnnBackendFinalize) __real_cudnnBackendFinalize;
decltype(cudnnGetVersion) __real_cudnnGetVersion;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace isotrain::stand_in {

namespace {

using Raw = cudnnBackendDescriptor_t;

struct Handle {
  static constexpr const char* kName = "cuDNN";
  cudaStream_t stream = nullptr;
};

struct State {
  std::map<Raw, std::shared_ptr<Descriptor>> copies;
  std::vector<LaunchedPlan>* sampled = nullptr;
  int plans = 0;
};

State& state() {
  static auto* const kState = new State;  // it outlives every static that holds a graph
  return *kState;
}

void succeed(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    broken(
        fmt::format("cuDNN answers the stand-in's own call with {}", cudnnGetErrorString(status)));
}

std::unique_ptr<void, decltype(&cudnnBackendDestroyDescriptor)> own_descriptor(
    cudnnBackendDescriptorType_t type) {
  Raw made = nullptr;
  succeed(__real_cudnnBackendCreateDescriptor(type, &made));
  return {made, __real_cudnnBackendDestroyDescriptor};
}

cudnnStatus_t describe_gpu(Raw properties) {
  const std::string text = described_gpu().dump();
  return __real_cudnnBackendSetAttribute(properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                         CUDNN_TYPE_CHAR, std::ssize(text), text.data());
}

void attach_gpu(Raw descriptor, cudnnBackendAttributeName_t name) {
  static const Raw kProperties = [] {
    Raw made = own_descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR).release();
    succeed(describe_gpu(made));
    succeed(__real_cudnnBackendFinalize(made));
    return made;
  }();
  succeed(__real_cudnnBackendSetAttribute(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                          static_cast<const void*>(&kProperties)));
}

size_t element_bytes(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ? 8
                                                                                              : 4;
}

int64_t real_number(Raw descriptor, cudnnBackendAttributeName_t name) {
  int64_t count = 0;
  int64_t number = 0;
  succeed(__real_cudnnBackendGetAttribute(descriptor, name, CUDNN_TYPE_INT64, 1, &count, &number));
  return number;
}

/// Keeps a configuration's workspace, and the number and notes of its engine, with the
/// configuration's copy.
void copy_findings(Raw configuration) {
  Descriptor& copy = *state().copies.at(configuration);
  const int64_t bytes = real_number(configuration, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
  copy.bytes[CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE].assign(reinterpret_cast<const char*>(&bytes),
                                                         reinterpret_cast<const char*>(&bytes + 1));

  const auto engine = own_descriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  Raw raw = engine.get();
  int64_t count = 0;
  succeed(__real_cudnnBackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                          CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                                          static_cast<void*>(&raw)));
  const int64_t number = real_number(raw, CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  copy.bytes[CUDNN_ATTR_ENGINE_GLOBAL_INDEX].assign(reinterpret_cast<const char*>(&number),
                                                    reinterpret_cast<const char*>(&number + 1));
  std::vector<char>& notes = copy.bytes[CUDNN_ATTR_ENGINE_NUMERICAL_NOTE];
  notes.resize(CUDNN_NUMERICAL_NOTE_TYPE_COUNT * sizeof(cudnnBackendNumericalNote_t));
  succeed(__real_cudnnBackendGetAttribute(raw, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                          CUDNN_TYPE_NUMERICAL_NOTE,
                                          CUDNN_NUMERICAL_NOTE_TYPE_COUNT, &count, notes.data()));
  notes.resize(count * sizeof(cudnnBackendNumericalNote_t));
}

/// The name under which STAND_IN_FAULT knows the finalizing of a descriptor.
const char* step_of(const Descriptor& copy) {
  if (copy.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) return "cudnnHeuristics";
  return copy.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ? "cudnnPlan"
                                                              : "cudnnBackendFinalize";
}

int64_t workspace_of(const Descriptor& plan) {
  return plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
      .value(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
}

/// For a described GPU, cuDNN's heuristics refuse any number of multiprocessors. So they are asked
/// about the whole GPU, and each engine of their list is then asked whether it keeps to the number.
bool keeps_to_multiprocessors(const Descriptor& plan) {
  const Descriptor& configuration = plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const Descriptor& offered = configuration.child(CUDNN_ATTR_ENGINECFG_ENGINE);
  const auto multiprocessors = offered.values<int32_t>(CUDNN_ATTR_ENGINE_SM_COUNT_TARGET);
  if (multiprocessors.empty()) return true;
  const auto engine = own_descriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  const auto set = [&](Descriptor::Name name, cudnnBackendAttributeType_t type, const void* value) {
    succeed(__real_cudnnBackendSetAttribute(engine.get(), name, type, 1, value));
  };
  set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR,
      static_cast<const void*>(&offered.child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).original));
  set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64,
      configuration.bytes.at(CUDNN_ATTR_ENGINE_GLOBAL_INDEX).data());
  set(CUDNN_ATTR_ENGINE_SM_COUNT_TARGET, CUDNN_TYPE_INT32, multiprocessors.data());
  attach_gpu(engine.get(), CUDNN_ATTR_ENGINE_DEVICEPROP);
  return __real_cudnnBackendFinalize(engine.get()) == CUDNN_STATUS_SUCCESS;
}

/// That is when cuDNN compiles a fused kernel, which takes most of a second. With
/// STAND_IN_BUILD_EVERY=N, the others of N plans are taken at their configuration's word.
cudnnStatus_t build_plan(Raw plan) {
  if (!keeps_to_multiprocessors(*state().copies.at(plan))) return CUDNN_STATUS_NOT_SUPPORTED;
  if (state().plans++ % setting("STAND_IN_BUILD_EVERY", 1) != 0) return CUDNN_STATUS_SUCCESS;
  const cudnnStatus_t status = __real_cudnnBackendFinalize(plan);
  require(status != CUDNN_STATUS_SUCCESS ||
              real_number(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) ==
                  workspace_of(*state().copies.at(plan)),
          "a plan needs the workspace that its configuration has named");
  return status;
}

void execute(cudaStream_t stream, Raw plan, const Descriptor& pack) {
  const Descriptor& configuration =
      state().copies.at(plan)->child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const auto has_note = [&](cudnnBackendNumericalNote_t note) {
    const auto notes =
        configuration.values<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE);
    return std::ranges::count(notes, note) > 0;
  };
  const int64_t bytes = workspace_of(*state().copies.at(plan));
  auto* const workspace = pack.value<std::byte*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  // NVIDIA's frontend puts it right after fp32 sums of its own, in the gradient of attention.
  require_on_device(workspace, bytes, sizeof(float), "cuDNN's workspace");

  const bool tensor_cores = has_note(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  const auto& graph = configuration.child(CUDNN_ATTR_ENGINECFG_ENGINE)
                          .children.at(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
  const Interpreter interpreter(graph.at(0), pack, {workspace, static_cast<size_t>(bytes)},
                                tensor_cores);
  if (state().sampled != nullptr)
    state().sampled->push_back(
        {!has_note(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC), tensor_cores, workspace + bytes});
  // STAND_IN_FAULT=cudnnEngine:N makes engine N wrong, or with -1 all of them.
  const std::optional<int> faulty = injected_fault("cudnnEngine");
  const bool is_wrong =
      faulty == -1 || faulty == configuration.value(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  submit_kernel(stream, plan, [=, sampled = state().sampled != nullptr] {
    scribble(workspace, bytes);
    counts().bytes += interpreter.operand_bytes({workspace, static_cast<size_t>(bytes)});
    interpreter.run(sampled);
    if (is_wrong) interpreter.spoil_last_result();
  });
}

}  // namespace

void sample_graphs(std::vector<LaunchedPlan>* plans) { state().sampled = plans; }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (const auto fault = injected_fault(__func__)) return static_cast<cudnnStatus_t>(*fault);
  Handles<Handle>::create(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  Handles<Handle>::destroy(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  Handles<Handle>::get(handle).stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = Handles<Handle>::get(handle).stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, Raw plan, Raw pack) {
  if (const auto fault = injected_fault(__func__)) return static_cast<cudnnStatus_t>(*fault);
  execute(Handles<Handle>::get(handle).stream, plan, *state().copies.at(pack));
  return CUDNN_STATUS_SUCCESS;
}

/// STAND_IN_FAULT=cudnnGetVersion:91000 claims an older one.
size_t __wrap_cudnnGetVersion() {
  return injected_fault("cudnnGetVersion").value_or(static_cast<int>(__real_cudnnGetVersion()));
}

cudnnStatus_t __wrap_cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                                  Raw* descriptor) {
  const cudnnStatus_t status = __real_cudnnBackendCreateDescriptor(type, descriptor);
  if (status == CUDNN_STATUS_SUCCESS)
    state().copies[*descriptor] = std::make_shared<Descriptor>(Descriptor{type, *descriptor});
  return status;
}

cudnnStatus_t __wrap_cudnnBackendDestroyDescriptor(Raw descriptor) {
  state().copies.erase(descriptor);
  return __real_cudnnBackendDestroyDescriptor(descriptor);
}

cudnnStatus_t __wrap_cudnnBackendSetAttribute(Raw descriptor, cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t count,
                                              const void* values) {
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_DEVICEPROP_DEVICE_ID) return describe_gpu(descriptor);
  Descriptor& copy = *state().copies.at(descriptor);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    copy.children[name].clear();
    for (Raw child : std::span(static_cast<const Raw*>(values), count)) {
      if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) copy_findings(child);
      copy.children[name].push_back(state().copies.at(child));
    }
  } else {
    const auto* const bytes = static_cast<const char*>(values);
    copy.bytes[name].assign(bytes, bytes + count * element_bytes(type));
  }
  if (name == CUDNN_ATTR_ENGINEHEUR_SM_COUNT_TARGET) return CUDNN_STATUS_SUCCESS;
  return __real_cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

cudnnStatus_t __wrap_cudnnBackendGetAttribute(Raw descriptor, cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t wanted,
                                              int64_t* count, void* values) {
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<int64_t*>(values) = workspace_of(*state().copies.at(descriptor));
    return CUDNN_STATUS_SUCCESS;
  }
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    const auto engine = std::make_shared<Descriptor>(Descriptor{CUDNN_BACKEND_ENGINE_DESCRIPTOR});
    Descriptor& heuristic = *state().copies.at(descriptor);
    engine->children[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] =
        heuristic.children.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    engine->bytes[CUDNN_ATTR_ENGINE_SM_COUNT_TARGET] =
        heuristic.bytes[CUDNN_ATTR_ENGINEHEUR_SM_COUNT_TARGET];
    for (Raw configuration : std::span(static_cast<Raw*>(values), wanted))
      state().copies.at(configuration)->children[CUDNN_ATTR_ENGINECFG_ENGINE] = {engine};
  }
  return __real_cudnnBackendGetAttribute(descriptor, name, type, wanted, count, values);
}

cudnnStatus_t __wrap_cudnnBackendFinalize(Raw descriptor) {
  const Descriptor& copy = *state().copies.at(descriptor);
  if (const auto fault = injected_fault(step_of(copy))) return static_cast<cudnnStatus_t>(*fault);
  if (copy.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return build_plan(descriptor);
  if (copy.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    attach_gpu(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  if (copy.type == CUDNN_BACKEND_ENGINE_DESCRIPTOR)
    attach_gpu(descriptor, CUDNN_ATTR_ENGINE_DEVICEPROP);
  return __real_cudnnBackendFinalize(descriptor);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace isotrain::stand_in
