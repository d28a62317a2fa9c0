#include <gtest/gtest.h>

#include <numeric>

#include "backend/communicator.h"
#include "backend/open_backend.h"
#include "comm/local_transport.h"
#include "tests/harness/devices.h"
#include "tests/harness/scoped_variable.h"

namespace isotrain {
namespace {

class Nccl : public testing::TestWithParam<Kernels> {};

// All of NCCL that one card can show: that it loads, connects and launches.
TEST_P(Nccl, CarriesEachCollectiveOfOneRank) {
  if (!why_absent(GetParam()).empty()) GTEST_SKIP() << why_absent(GetParam());
  std::optional<ScopedVariable> plugin;
  if (GetParam() == Kernels::StandIn) plugin.emplace("ISOTRAIN_CUDA_PLUGIN", stand_in_plugin());
  const std::unique_ptr<Backend> backend = open_kernels(GetParam());

  const Mesh mesh{1, 1, 1};
  Plan plan{nullptr, {}, DeviceKind::Cuda, {mesh, {}}};
  Function& function = plan.functions.emplace_back();
  for (const Action action :
       {Action::AllReduce, Action::ReduceScatter, Action::AllGather, Action::AllToAll})
    function.instructions.push_back(
        {{action, StreamId::Collective, Axis::Tensor}, {}, {}, -1, DType::I64});
  plan.programs.push_back({{}, {}, {}, {0}, {0}, mesh, {{{FunctionCall{0}}}}});
  const std::unique_ptr<Transport> transport = open_local_transport(1);
  std::unique_ptr<Communicator> communicator;
  reinterpret_cast<OpenNccl*>(cuda_plugin_function(kOpenNccl))(
      plan, transport->local_ranks().begin,
      [&](const std::string& own) { return transport->all_gather(own); }, communicator);

  std::vector<int64_t> sent(1024);
  const size_t bytes = sent.size() * sizeof(int64_t);
  const Allocation memory = backend->allocate_device(2 * bytes);
  const std::unique_ptr<Stream> stream = backend->open_stream();
  for (const Instruction& instruction : function.instructions) {
    std::iota(sent.begin(), sent.end(), sent.back() + 1);
    backend->copy(memory.get(), sent.data(), bytes);
    communicator->post(
        {{instruction.route, DType::I64, {memory.get(), bytes}, {memory.get() + bytes, bytes}},
         stream.get(),
         {}});
    stream->drain();
    std::vector<int64_t> received(sent.size());
    backend->copy(received.data(), memory.get() + bytes, bytes);
    EXPECT_EQ(received, sent);
  }
}

INSTANTIATE_TEST_SUITE_P(Table, Nccl, testing::Values(Kernels::StandIn, Kernels::Gpu),
                         [](const auto& test) { return to_string(test.param); });

}  // namespace
}  // namespace isotrain
