#include "tests/backend/guarded_call.h"

#include <gtest/gtest.h>

#include "base/numerics/rounding.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

namespace {

std::vector<Bytes> call_once(Backend& backend, const Kernel& kernel, const Launch& launch,
                             const std::vector<Bytes>& inputs, std::vector<Bytes> outputs,
                             bool recorded) {
  const int64_t guard_bytes = recorded ? 768 : 1024;
  constexpr std::byte kPoison{0xFF};
  for (size_t i = outputs.size(); i < kernel.tiles.outputs.size(); ++i) {
    outputs.emplace_back(kernel.tiles.outputs[i].bytes(), kPoison);
  }
  std::vector<Bytes> operands = inputs;
  operands.insert(operands.end(), outputs.begin(), outputs.end());
  const int parts = recorded && backend.kind() == DeviceKind::Cpu && kernel.divides() ? 3 : 1;
  const int rounds = parts > 1 ? kernel.op->rounds(kernel.tiles, parts) : 1;
  operands.emplace_back((rounds > 1 ? parts : 1) * kernel.workspace_bytes(backend.kind()),
                        recorded ? std::byte{0x3C} : kPoison);

  Bytes before(guard_bytes, kPoison);
  std::vector<int64_t> offsets;
  for (const Bytes& operand : operands) {
    offsets.push_back(std::ssize(before));
    before.insert(before.end(), operand.begin(), operand.end());
    before.resize(round_up(std::ssize(before), 256) + guard_bytes, kPoison);
  }

  const Allocation memory = backend.allocate_device(std::ssize(before));
  std::vector<std::byte*> at(offsets.size());
  std::ranges::transform(offsets, at.begin(),
                         [&](int64_t offset) { return memory.get() + offset; });
  backend.copy(memory.get(), before.data(), std::ssize(before));
  const auto first_output = at.begin() + std::ssize(inputs);
  KernelCall call{&launch, {at.begin(), first_output}, {first_output, at.end() - 1}, at.back()};
  const std::unique_ptr<Stream> stream = backend.open_stream();
  const std::function<void()> launch_graph = recorded ? stream->capture({{call, 0, {}}}) : nullptr;
  // The last first, and with what the one before has left in the workspace.
  for (int i = 0; i < rounds * parts; ++i) {
    call.part = {parts - 1 - i % parts, parts, i / parts, rounds};
    launch_graph ? launch_graph() : stream->run(call);
  }
  stream->drain();
  Bytes after(before.size());
  backend.copy(after.data(), memory.get(), std::ssize(after));

  for (size_t i = inputs.size(); i < operands.size(); ++i) {
    const auto written = after.begin() + offsets[i];
    if (i + 1 < operands.size())
      outputs[i - inputs.size()].assign(written, written + std::ssize(operands[i]));
    std::ranges::copy(operands[i], written);
  }
  EXPECT_TRUE(std::memcmp(after.data(), before.data(), after.size()) == 0)
      << kernel.describe() << " wrote outside its outputs";
  return outputs;
}

}  // namespace

Bytes stored_as(DType type, const std::vector<float>& values) {
  Bytes bytes(values.size() * bytes_of(type));
  narrow(type, values, bytes.data());
  return bytes;
}

std::vector<float> floats_of(DType type, const Bytes& bytes) {
  std::vector<float> values(bytes.size() / bytes_of(type));
  widen(type, bytes.data(), values);
  return values;
}

std::vector<Bytes> guarded_call(Backend& backend, const Kernel& kernel,
                                const std::vector<Bytes>& inputs,
                                const std::vector<Bytes>& outputs) {
  const Launch launch = backend.compile(kernel);
  std::vector<Bytes> results = call_once(backend, kernel, launch, inputs, outputs, false);
  EXPECT_TRUE(results == call_once(backend, kernel, launch, inputs, outputs, true))
      << kernel.describe() << " does not repeat its bits";
  return results;
}

}  // namespace isotrain
