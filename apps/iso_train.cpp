#include "comm/agreement.h"
#include "comm/mpi_transport.h"
#include "commands/train.h"

int main(int argc, char** argv) {
  static constexpr const char* kProgram = "iso-train";
  const auto run = [](int count, char** words) {
    const auto transport = isotrain::open_launched_transport();
    return isotrain::run_reporting_once(*transport, kProgram, [&] {
      isotrain::train_command(std::span(words, count), *transport);
    });
  };
  return isotrain::guarded_main(kProgram, run, argc, argv);
}
